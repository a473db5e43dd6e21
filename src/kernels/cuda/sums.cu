// Sums down the columns, in a fixed order, so that a resumed run repeats them bit for bit.

// A block sums `each` rows of 8 N columns of `x` into one row of `out`. If there is a `y`, it sums the products with
// that, standardised by its rows' `moments` if there are those.
template <class X, class Y, int N>
__global__ void column_sums(const X *x, const Y *y, const float2 *moments, f32 *out, u32 rows, u32 width, u32 each) {
    __shared__ f32 partial[32][8 * N + 1];
    const u32 across = threadIdx.x % 8 * N, down = threadIdx.x / 8, left = blockIdx.x * 8 * N;
    const u32 end = left + across < width ? min(rows, (blockIdx.y + 1) * each) : 0;
    f32 sums[N] = {};
    _Pragma("unroll 4") for (u32 row = blockIdx.y * each + down; row < end; row += 32) {
        const u64 at = u64(row) * width + left + across;
        f32 values[N], factors[N];
        load<N>(x + at, values);
        if (y) {
            load<N>(y + at, factors);
            const f32 centre = moments ? moments[row].x : 0, inverse = moments ? 1 / moments[row].y : 1;
            UNROLL for (int i = 0; i < N; i++) values[i] *= (factors[i] - centre) * inverse;
        }
        UNROLL for (int i = 0; i < N; i++) sums[i] += values[i];
    }
    UNROLL for (int i = 0; i < N; i++) partial[down][across + i] = sums[i];
    __syncthreads();
    if (threadIdx.x >= 8 * N || left + threadIdx.x >= width) return;
    f32 sum = 0;
    UNROLL for (int i = 0; i < 32; i++) sum += partial[i][threadIdx.x];
    out[u64(blockIdx.y) * width + left + threadIdx.x] = sum;
}
