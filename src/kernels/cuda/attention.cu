// Self-attention that never stores its weights. A warp owns 16 tokens of one head, and the block streams all of that
// head's tokens past them through shared memory. The grid is (parts of the tokens, heads, images).

template <class T, int TOKENS, int HEADS, int HEAD> struct Head {
    static constexpr int STEPS = parts(HEAD, 16), WIDTH = HEADS * HEAD, STRIPS = 4, WAVE = 16 * STRIPS;
    using Rows = Strip<T, STEPS>;

    // Where this head's columns start in a tensor of `count` widths side by side, and how far apart its rows are.
    struct Columns {
        T *start;
        u32 pitch;
    };
    static INLINE Columns of(T *x, int count, int which) {
        return {x + (u64(blockIdx.z) * TOKENS * count + which) * WIDTH + blockIdx.y * HEAD, u32(count * WIDTH)};
    }
    static INLINE f32 *per_token(f32 *x) { return x + (u64(blockIdx.z) * HEADS + blockIdx.y) * TOKENS; }
    static INLINE u32 own(int half) { return 16 * warp_number() + row_of(half); }

    // Visits each pair of values of the warp's own rows that exists, with its step and its first value's number.
    template <class Visit> static INLINE void own_pairs(Columns x, Visit visit) {
        UNROLL for (int step = 0; step < STEPS; step++) UNROLL for (int i = 0; i < 8; i += 2)
            if (own(half_of(i)) < TOKENS && 16 * step + i / 4 * 8 < HEAD)
                visit(*(u32 *)(x.start + own(half_of(i)) * x.pitch + 16 * step + column_of(i)), step, i);
    }

    static INLINE void read(Columns x, uint4 *squares) {
        u32 pairs[STEPS][4] = {};
        own_pairs(x, [&](u32 &pair, int step, int i) { pairs[step][i / 2] = pair; });
        UNROLL for (int s = 0; s < STEPS; s++) squares[s] = {pairs[s][0], pairs[s][1], pairs[s][2], pairs[s][3]};
    }

    static INLINE void write(Columns x, f32 (*sums)[8], f32 lower, f32 upper) {
        own_pairs(x, [&](u32 &pair, int step, int i) {
            const f32 factor = half_of(i) ? upper : lower;
            pair = pack<T>(factor * sums[step][i], factor * sums[step][i + 1]);
        });
    }

    // Starts to copy a wave of tokens, with zeros past their ends.
    static INLINE void fetch(Columns x, u32 first, Rows *strips) {
        for (u32 piece = threadIdx.x; piece < WAVE * 2 * STEPS; piece += blockDim.x) {
            const u32 row = piece / (2 * STEPS), column = piece % (2 * STEPS) * 8;
            const bool exists = first + row < TOKENS && column < HEAD;
            const u32 to = in_shared(&strips[row / 16].at[row % 16][column]), bytes = exists ? 16 : 0;
            const T *from = x.start + (exists ? (first + row) * x.pitch + column : 0);
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
        }
    }

    // Visits each wave of two tensors while the next is on its way, with how many strips it has as a constant.
    template <int N> struct Strips { static constexpr int COUNT = N; };
    template <class Visit> static INLINE void stream(Columns a, Columns b, Visit visit) {
        extern __shared__ uint4 shared[];
        auto buffers = (Rows(*)[2][STRIPS])shared;
        auto wave = [&](u32 number, auto strips) {
            asm volatile("cp.async.wait_all;" ::: "memory");
            __syncthreads();
            auto now = buffers[number % 2], next = buffers[1 - number % 2];
            if (const u32 first = (number + 1) * WAVE; first < TOKENS)
                fetch(a, first, next[0]), fetch(b, first, next[1]);
            if (16 * warp_number() < TOKENS) visit(now[0], now[1], number * WAVE, strips);
        };
        fetch(a, 0, buffers[0][0]), fetch(b, 0, buffers[0][1]);
        _Pragma("unroll 1") for (int number = 0; number < TOKENS / WAVE; number++) wave(number, Strips<STRIPS>{});
        if constexpr (TOKENS % WAVE > 0) wave(TOKENS / WAVE, Strips<parts(TOKENS % WAVE, 16)>{});
    }
};

// `normalisers`, if given, gets what the backward pass needs to make the weights again.
template <class T, int TOKENS, int HEADS, int HEAD>
__global__ __launch_bounds__(256) void attention(T *qkv, T *out, f32 *normalisers, f32 scale) {
    using H = Head<T, TOKENS, HEADS, HEAD>;
    uint4 queries[H::STEPS];
    H::read(H::of(qkv, 3, 0), queries);
    f32 sums[H::STEPS][8] = {};
    RunningSoftmax softmax;
    H::stream(H::of(qkv, 3, 1), H::of(qkv, 3, 2), [&](auto keys, auto values, u32 first, auto strips) {
        constexpr int COUNT = decltype(strips)::COUNT;
        f32 scores[COUNT][8] = {};
        UNROLL for (int s = 0; s < COUNT; s++) keys[s].dot(queries, scores[s]);
        UNROLL for (int i = 0; i < 8; i++)
            if (first + 16 * (COUNT - 1) + column_of(i) >= TOKENS) scores[COUNT - 1][i] = -INFINITE;
        softmax.weigh<COUNT, H::STEPS>(scores, scale * LOG2_E, sums);
        UNROLL for (int s = 0; s < COUNT; s++) values[s].mix(scores[s], sums);
    });
    const float2 ends[] = {softmax.finish(0), softmax.finish(1)};
    H::write(H::of(out, 1, 0), sums, ends[0].x, ends[1].x);
    UNROLL for (int half = 0; half < 2; half++)
        if (normalisers && lane() % 4 == 0 && H::own(half) < TOKENS)
            H::per_token(normalisers)[H::own(half)] = ends[half].y;
}

// The queries' gradients, and with `KEYS` the keys' and values'. The first leaves in `means` each query's mean slope,
// which the second reads. No two warps add to one value, so the sums have a fixed order.
template <class T, int TOKENS, int HEADS, int HEAD, bool KEYS>
__global__ __launch_bounds__(256) void attention_backward(T *qkv, T *result, T *gradient, f32 *normalisers, f32 *means,
                                                          T *out, f32 scale) {
    using H = Head<T, TOKENS, HEADS, HEAD>;
    const typename H::Columns sides[2][2] = {{H::of(qkv, 3, 0), H::of(gradient, 1, 0)},
                                             {H::of(qkv, 3, 1), H::of(qkv, 3, 2)}};
    normalisers = H::per_token(normalisers), means = H::per_token(means);
    uint4 own_scorers[H::STEPS], own_slopes[H::STEPS];
    H::read(sides[KEYS][0], own_scorers), H::read(sides[KEYS][1], own_slopes);

    f32 own_means[2] = {}, own_normalisers[2] = {};
    if constexpr (!KEYS) {
        uint4 results[H::STEPS];
        H::read(H::of(result, 1, 0), results);
        UNROLL for (int step = 0; step < H::STEPS; step++) {
            f32 a[8], b[8];
            unpack_eight<T>(results[step], a), unpack_eight<T>(own_slopes[step], b);
            UNROLL for (int i = 0; i < 8; i++) own_means[half_of(i)] += a[i] * b[i];
        }
        UNROLL for (int half = 0; half < 2; half++) {
            own_means[half] = sum_of_lanes<4>(own_means[half]);
            if (H::own(half) >= TOKENS) continue;
            own_normalisers[half] = normalisers[H::own(half)];
            if (lane() % 4 == 0) means[H::own(half)] = own_means[half];
        }
    }

    f32 of_scorers[H::STEPS][8] = {}, of_values[H::STEPS][8] = {};
    H::stream(sides[!KEYS][0], sides[!KEYS][1], [&](auto scorers, auto others, u32 first, auto strips) {
        UNROLL for (int s = 0; s < decltype(strips)::COUNT; s++) {
            f32 weights[8] = {}, slopes[8] = {};
            scorers[s].dot(own_scorers, weights), others[s].dot(own_slopes, slopes);
            UNROLL for (int i = 0; i < 8; i++) {
                const u32 other = first + 16 * s + column_of(i), query = min(other, TOKENS - 1);
                const f32 normaliser = KEYS ? normalisers[query] : own_normalisers[half_of(i)];
                weights[i] = other < TOKENS ? two_to(scale * LOG2_E * weights[i] - normaliser) : 0;
                slopes[i] = weights[i] * (slopes[i] - (KEYS ? means[query] : own_means[half_of(i)]));
            }
            scorers[s].mix(slopes, of_scorers);
            if constexpr (KEYS) others[s].mix(weights, of_values);
        }
    });
    H::write(H::of(out, 3, KEYS), of_scorers, scale, scale);
    if constexpr (KEYS) H::write(H::of(out, 3, 2), of_values, 1, 1);
}
