// The mean of a table over each row's partners, and then over the rows that have any.

constexpr u32 NOBODY = 0xffffffff;

struct Keys {
    const u32 *of_row, *of_column;
    u32 but_itself;

    bool pair(u32 row, u32 column) const {
        return of_row[row] != NOBODY && of_row[row] == of_column[column] && !(but_itself && row == column);
    }
};

// For each row, its partners' mean and one over their number, or two zeros. A warp to a row.
__global__ void partner_rows(const f32 *x, const u32 *of_row, const u32 *of_column, u32 but_itself, float2 *means,
                             u32 rows, u32 width) {
    const u32 row = warp_number();
    if (row >= rows) return;
    f32 sum = 0, count = 0;
    for (u32 column = lane(); column < width; column += 32)
        if (Keys{of_row, of_column, but_itself}.pair(row, column)) sum += x[u64(row) * width + column], count++;
    sum = sum_of_lanes(sum), count = sum_of_lanes(count);
    if (lane() == 0) means[row] = count ? float2{sum / count, 1 / count} : float2{0, 0};
}

// One warp. `share` gets what each row with partners weighs.
__global__ void partner_total(const float2 *means, f32 factor, f32 *out, f32 *share, u32 rows) {
    f32 sum = 0, count = 0;
    for (u32 row = lane(); row < rows; row += 32) sum += means[row].x, count += means[row].y > 0;
    sum = sum_of_lanes(sum), count = fmaxf(sum_of_lanes(count), 1);
    if (lane() == 0) *out = factor * sum / count, *share = factor / count;
}

__global__ void partner_backward(const f32 *slope, const u32 *of_row, const u32 *of_column, u32 but_itself,
                                 const float2 *means, const f32 *share, f32 *out, u32 rows, u32 width) {
    const u32 row = warp_number();
    if (row >= rows) return;
    const f32 weight = *slope * *share * means[row].y;
    for (u32 column = lane(); column < width; column += 32)
        out[u64(row) * width + column] = Keys{of_row, of_column, but_itself}.pair(row, column) ? weight : 0;
}
