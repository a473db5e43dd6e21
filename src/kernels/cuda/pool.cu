// The CLS row's attention over one image's stored tokens, which are read once and in place.
//
// Both passes score the tokens against a vector for each head, turn the scores into coefficients, and sum the tokens
// under those. A block takes 16 heads of one image, and each of its `WARPS` a slice of the width.

template <int WARPS> INLINE void sum_of_warps(f32 *x) {
    __shared__ float4 partial[WARPS][2][32];
    UNROLL for (int i = 0; i < 8; i += 4)
        partial[threadIdx.x / 32][i / 4][lane()] = {x[i], x[i + 1], x[i + 2], x[i + 3]};
    __syncthreads();
    UNROLL for (int i = 0; i < 8; i++) x[i] = 0;
    UNROLL for (int warp = 0; warp < WARPS; warp++) UNROLL for (int i = 0; i < 8; i += 4) {
        const float4 part = partial[warp][i / 4][lane()];
        x[i] += part.x, x[i + 1] += part.y, x[i + 2] += part.z, x[i + 3] += part.w;
    }
    __syncthreads();
}

// Forward, `vectors` are the reaches, and `scores` gets each head's scores and then their normaliser. Backward, they
// are the gradient of the forward pass's `result`. All but `scores` are (heads, images, width).
template <class R, int WARPS, bool BACKWARD>
__global__ __launch_bounds__(32 * WARPS) void pool(const R *records, const f32 *vectors, const f32 *result, f32 *scores,
                                                   f32 *out, u32 heads) {
    constexpr int STEPS = parts(R::WIDTH, 16 * WARPS);
    extern __shared__ uint4 shared[];
    auto &strip = ((Strip<f16, STEPS> *)shared)[threadIdx.x / 32];
    const R record = records[blockIdx.x];
    const u32 left = threadIdx.x / 32 * 16 * STEPS;
    auto head = [&](int half) { return 16 * blockIdx.y + row_of(half); };
    auto line = [&](int half) { return u64(min(head(half), heads - 1)) * gridDim.x + blockIdx.x; };
    auto own_pairs = [&](auto visit) {
        UNROLL for (int step = 0; step < STEPS; step++) UNROLL for (int i = 0; i < 8; i += 2)
            if (const u32 column = left + 16 * step + column_of(i); head(half_of(i)) < heads && column < R::WIDTH)
                visit(line(half_of(i)) * R::WIDTH + column, step, i);
    };

    // Each vector is scaled by its size, so that even a faint gradient fits in f16.
    f32 values[STEPS][8] = {}, totals[8] = {}, *sizes = totals, *means = totals + 2;
    own_pairs([&](u64 at, int step, int i) {
        const float2 pair = *(const float2 *)(vectors + at);
        const float2 other = BACKWARD ? *(const float2 *)(result + at) : float2{};
        values[step][i] = pair.x, values[step][i + 1] = pair.y;
        sizes[half_of(i)] += fabsf(pair.x) + fabsf(pair.y), means[half_of(i)] += pair.x * other.x + pair.y * other.y;
    });
    UNROLL for (int i = 0; i < 4; i++) totals[i] = sum_of_lanes<4>(totals[i]);
    sum_of_warps<WARPS>(totals);
    const f32 scales[] = {sizes[0] / 16 + 1e-30f, sizes[1] / 16 + 1e-30f}, inverses[] = {1 / scales[0], 1 / scales[1]};
    uint4 scaled[STEPS], fetched[STEPS];
    UNROLL for (int step = 0; step < STEPS; step++) {
        UNROLL for (int i = 0; i < 8; i++) values[step][i] *= inverses[half_of(i)];
        scaled[step] = pack_eight<f16>(values[step]);
    }

    // Two lanes fetch each of 16 tokens, a strip ahead of its use.
    auto fetch = [&](u32 first) {
        UNROLL for (int step = 0; step < STEPS; step++) {
            const u32 token = first + lane() / 2, column = left + 16 * step + lane() % 2 * 8;
            fetched[step] = token < R::TOKENS && column < R::WIDTH ? record.fetch(token, column) : uint4{};
        }
    };
    f32 sums[STEPS][8] = {}, *kept[] = {scores + line(0) * (R::TOKENS + 1), scores + line(1) * (R::TOKENS + 1)};
    auto keeps = [&](int half) { return !BACKWARD && threadIdx.x < 32 && head(half) < heads; };
    RunningSoftmax softmax;
    fetch(0);
    _Pragma("unroll 1") for (u32 first = 0; first < R::TOKENS; first += 16) {
        __syncwarp();
        UNROLL for (int step = 0; step < STEPS; step++)
            *(uint4 *)&strip.at[lane() / 2][16 * step + lane() % 2 * 8] = R::halves(fetched[step]);
        __syncwarp();
        fetch(first + 16);
        f32 dots[8] = {};
        strip.dot(scaled, dots);
        sum_of_warps<WARPS>(dots);
        UNROLL for (int i = 0; i < 8; i++) {
            const u32 half = half_of(i), token = first + column_of(i);
            if (token >= R::TOKENS) dots[i] = BACKWARD ? 0 : -INFINITE;
            else if (!BACKWARD) dots[i] *= scales[half] * LOG2_E;
            else dots[i] = two_to(kept[half][token] - kept[half][R::TOKENS]) * (dots[i] - means[half] * inverses[half]);
            if (keeps(half) && token < R::TOKENS) kept[half][token] = dots[i];
        }
        if constexpr (!BACKWARD) softmax.weigh<1, STEPS>(&dots, 1, sums);
        strip.mix(dots, sums);
    }

    f32 factors[] = {scales[0], scales[1]};
    if constexpr (!BACKWARD) UNROLL for (int half = 0; half < 2; half++) {
        const float2 end = softmax.finish(half);
        factors[half] = end.x;
        if (keeps(half) && lane() % 4 == 0) kept[half][R::TOKENS] = end.y;
    }
    own_pairs([&](u64 at, int step, int i) {
        *(float2 *)(out + at) = {factors[half_of(i)] * sums[step][i], factors[half_of(i)] * sums[step][i + 1]};
    });
}
