// Functions of one or two values, `N` values to a thread.

INLINE f32 normal_cdf(f32 x) { return 0.5f + 0.5f * erff(x * 0.70710678f); }

struct Same { static f32 of(f32 x, f32) { return x; } };
struct Sum { static f32 of(f32 x, f32 y) { return x + y; } };
struct Product { static f32 of(f32 x, f32 y) { return x * y; } };
struct Exp { static f32 of(f32 x, f32) { return expf(x); } };
struct Log { static f32 of(f32 x, f32) { return logf(x); } };
struct Gelu { static f32 of(f32 x, f32) { return x * normal_cdf(x); } };
struct Softplus { static f32 of(f32 x, f32) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); } };
// These take the gradient as their second value.
struct ExpSlope { static f32 of(f32 x, f32 y) { return y * expf(x); } };
struct LogSlope { static f32 of(f32 x, f32 y) { return y / x; } };
struct GeluSlope {
    static f32 of(f32 x, f32 y) { return y * (normal_cdf(x) + 0.39894228f * x * __expf(-0.5f * x * x)); }
};
struct SoftplusSlope { static f32 of(f32 x, f32 y) { return y / (1 + expf(-x)); } };

// Which values of `y` go with those of `x`: its own, those of one row, or one for each row.
enum Spread { Whole, EveryRow, EveryColumn };

template <class Function, Spread SPREAD, class In, class Out, int N>
__global__ void pointwise(const In *x, const In *y, Out *out, u32 count, u32 width) {
    const u32 at = thread_number() * N;
    if (at >= count) return;
    f32 first[N], second[N] = {};
    load<N>(x + at, first);
    if constexpr (SPREAD == EveryColumn) {
        load<1>(y + at / width, second);
        UNROLL for (int i = 1; i < N; i++) second[i] = second[0];
    } else if (y) {
        load<N>(y + (SPREAD == Whole ? at : at % width), second);
    }
    UNROLL for (int i = 0; i < N; i++) first[i] = Function::of(first[i], second[i]);
    store<N>(out + at, first);
}

__global__ void affine(const f32 *x, f32 factor, f32 offset, f32 *out, u32 count) {
    if (const u32 at = thread_number(); at < count) out[at] = x[at] * factor + offset;
}
