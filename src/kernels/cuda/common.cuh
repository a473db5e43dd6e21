// Numbers, loads and sums that every kernel uses. Nothing is included, so NVRTC needs no toolkit headers.

#define INLINE __forceinline__
#define UNROLL _Pragma("unroll")
#define INFINITE __int_as_float(0x7f800000)

using u8 = unsigned char;
using i8 = signed char;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };

template <class A, class B> constexpr bool is = false;
template <class A> constexpr bool is<A, A> = true;

constexpr u32 WARP = 0xffffffff;

constexpr int parts(int count, int each) { return (count + each - 1) / each; }

INLINE u32 lane() { return threadIdx.x % 32; }
INLINE u32 thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }
INLINE u32 warp_number() { return blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32; }

// Over each run of `LANES` lanes.
template <int LANES = 32> INLINE f32 sum_of_lanes(f32 x) {
    UNROLL for (int step = 1; step < LANES; step *= 2) x += __shfl_xor_sync(WARP, x, step);
    return x;
}

template <int LANES = 32> INLINE f32 max_of_lanes(f32 x) {
    UNROLL for (int step = 1; step < LANES; step *= 2) x = fmaxf(x, __shfl_xor_sync(WARP, x, step));
    return x;
}

// Two values in 16 bits each.
template <class T> INLINE u32 pack(f32 low, f32 high) {
    u32 pair;
    if constexpr (is<T, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

template <class T> INLINE f32 widen(unsigned short bits) {
    f32 x;
    if constexpr (is<T, f16>) asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    else x = __uint_as_float(u32(bits) << 16);
    return x;
}

template <class T> INLINE uint4 pack_eight(const f32 *x) {
    return {pack<T>(x[0], x[1]), pack<T>(x[2], x[3]), pack<T>(x[4], x[5]), pack<T>(x[6], x[7])};
}

template <class T> INLINE void unpack_eight(uint4 packed, f32 *x) {
    const u32 pairs[] = {packed.x, packed.y, packed.z, packed.w};
    UNROLL for (int i = 0; i < 8; i++) x[i] = widen<T>(pairs[i / 2] >> i % 2 * 16);
}

// One value, or eight that lie on a multiple of 16 bytes.
template <int N, class T> INLINE void load(const T *from, f32 *x) {
    if constexpr (N == 1 && is<T, f32>) *x = *from;
    else if constexpr (N == 1) *x = widen<T>(from->bits);
    else if constexpr (!is<T, f32>) unpack_eight<T>(*(const uint4 *)from, x);
    else UNROLL for (int i = 0; i < 8; i += 4) {
        const float4 four = *(const float4 *)(from + i);
        x[i] = four.x, x[i + 1] = four.y, x[i + 2] = four.z, x[i + 3] = four.w;
    }
}

template <int N, class T> INLINE void store(T *to, const f32 *x) {
    if constexpr (N == 1 && is<T, f32>) *to = *x;
    else if constexpr (N == 1) to->bits = pack<T>(*x, 0);
    else if constexpr (!is<T, f32>) *(uint4 *)to = pack_eight<T>(x);
    else UNROLL for (int i = 0; i < 8; i += 4) *(float4 *)(to + i) = {x[i], x[i + 1], x[i + 2], x[i + 3]};
}
