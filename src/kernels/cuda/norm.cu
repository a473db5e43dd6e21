// LayerNorm, a warp to a row. Without a gain it only standardises.

template <class In, class Out, int WIDTH>
__global__ void layer_norm(const In *x, const f32 *gain, const f32 *shift, Out *out, float2 *moments, u32 rows,
                           f32 epsilon) {
    const u32 number = warp_number();
    if (number >= rows) return;
    Row<WIDTH> row(x, number);
    const float2 own = row.standardise(epsilon);
    if (moments && lane() == 0) moments[number] = own;
    if (gain) {
        const Row<WIDTH> gains(gain), shifts(shift);
        row.each([&](int step, int i) { row.at[step][i] = row.at[step][i] * gains.at[step][i] + shifts.at[step][i]; });
    }
    row.write(out, number);
}

// The gradient of `x`, added to the one that has come down its residual connection, if any has.
template <class In, class Out, int WIDTH>
__global__ void layer_norm_backward(const In *x, const f32 *gain, const float2 *moments, const Out *gradient,
                                    const In *residual, In *out, u32 rows) {
    const u32 number = warp_number();
    if (number >= rows) return;
    Row<WIDTH> row(x, number), slope(gradient, number);
    const f32 centre = moments[number].x, inverse = 1 / moments[number].y;
    row.each([&](int step, int i) { row.at[step][i] = (row.at[step][i] - centre) * inverse; });
    if (gain) {
        const Row<WIDTH> gains(gain);
        row.each([&](int step, int i) { slope.at[step][i] *= gains.at[step][i]; });
    }
    const f32 flat = row.mean([&](int step, int i) { return slope.at[step][i]; });
    const f32 along = row.mean([&](int step, int i) { return slope.at[step][i] * row.at[step][i]; });
    row.each([&](int step, int i) {
        row.at[step][i] = (slope.at[step][i] - flat - along * row.at[step][i]) * inverse;
    });
    if (residual) {
        const Row<WIDTH> other(residual, number);
        row.each([&](int step, int i) { row.at[step][i] += other.at[step][i]; });
    }
    row.write(out, number);
}
