// Products of 16 x 16 squares on the tensor cores.
//
// A lane holds eight values of a square. Value `i` is in its lower or upper row by `half_of(i)`, at `row_of` that half
// and `column_of(i)`. A left-hand square is those eight in 16 bits, two to a register.

constexpr int half_of(int i) { return i / 2 % 2; }
INLINE u32 row_of(int half) { return 8 * half + lane() / 4; }
INLINE u32 column_of(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }

INLINE u32 in_shared(const void *address) { return __cvta_generic_to_shared(address); }

template <class T> INLINE void mma(f32 *sums, uint4 a, u32 b0, u32 b1) {
#define MMA(type) \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
        "{%0, %1, %2, %3};" \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
    if constexpr (is<T, f16>) MMA("f16");
    else MMA("bf16");
}

// Sixteen rows of `16 STEPS` values in shared memory. Their padding keeps eight rows in different banks.
template <class T, int STEPS> struct alignas(16) Strip {
    T at[16][16 * STEPS + 8];

    template <bool TRANSPOSED> INLINE uint4 square(u32 row, u32 column) const {
        uint4 b;
#define LDMATRIX(form) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(b.x), "=r"(b.y), "=r"(b.z), "=r"(b.w) \
                 : "r"(in_shared(&at[row][column])) \
                 : "memory")
        if constexpr (TRANSPOSED) LDMATRIX(".trans");
        else LDMATRIX("");
        return b;
    }

    // Adds the dot products of sixteen `vectors` with these rows to `dots`.
    INLINE void dot(const uint4 *vectors, f32 *dots) const {
        UNROLL for (int step = 0; step < STEPS; step++) {
            const uint4 b = square<false>(lane() % 8 + lane() / 16 * 8, 16 * step + lane() / 8 % 2 * 8);
            mma<T>(dots, vectors[step], b.x, b.y), mma<T>(dots + 4, vectors[step], b.z, b.w);
        }
    }

    // Adds sixteen weighted sums of these rows to `sums`.
    INLINE void mix(const f32 *weights, f32 (*sums)[8]) const {
        const uint4 a = pack_eight<T>(weights);
        UNROLL for (int step = 0; step < STEPS; step++) {
            const uint4 b = square<true>(lane() % 16, 16 * step + lane() / 16 * 8);
            mma<T>(sums[step], a, b.x, b.y), mma<T>(sums[step] + 4, a, b.z, b.w);
        }
    }
};

constexpr f32 LOG2_E = 1.44269504f;

INLINE f32 two_to(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// The softmax of a lane's two rows, whose scores come a few squares at a time, as powers of two.
struct RunningSoftmax {
    f32 top[2] = {-INFINITE, -INFINITE}, total[2] = {};

    // Turns `scale` times the scores into weights, and shrinks the `sums` so far to match.
    template <int SQUARES, int STEPS> INLINE void weigh(f32 (*scores)[8], f32 scale, f32 (*sums)[8]) {
        f32 highest[2] = {-INFINITE, -INFINITE}, shrink[2];
        UNROLL for (int i = 0; i < 8 * SQUARES; i++)
            highest[half_of(i)] = fmaxf(highest[half_of(i)], scores[i / 8][i % 8]);
        UNROLL for (int half = 0; half < 2; half++) {
            const f32 next = fmaxf(top[half], scale * max_of_lanes<4>(highest[half]));
            shrink[half] = two_to(top[half] - next), top[half] = next, total[half] *= shrink[half];
        }
        UNROLL for (int i = 0; i < 8 * SQUARES; i++) {
            f32 &score = scores[i / 8][i % 8];
            score = two_to(scale * score - top[half_of(i)]), total[half_of(i)] += score;
        }
        UNROLL for (int i = 0; i < 8 * STEPS; i++) sums[i / 8][i % 8] *= shrink[half_of(i)];
    }

    // What a row's sums are to be multiplied by, and the power of two that all its weights came to.
    INLINE float2 finish(int half) const {
        const f32 sum = sum_of_lanes<4>(total[half]);
        return {1 / sum, top[half] + __log2f(sum)};
    }
};
