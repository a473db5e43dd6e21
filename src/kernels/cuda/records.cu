// Storing tokens and reading them back, a warp to a token.

template <class R, class In>
__global__ void encode(const In *x, u8 *records, u32 record_bytes, u32 images, f32 epsilon) {
    const u32 image = warp_number() / R::TOKENS, token = warp_number() % R::TOKENS;
    if (image >= images) return;
    const R record{records + u64(image) * record_bytes};
    Row<R::WIDTH> row(x, warp_number());
    if (token == 0) row.write(record.cls());
    const float2 moments = row.standardise(epsilon);
    if (lane() == 0) record.moments()[token] = moments;
    if constexpr (R::BITS == 16) return row.write((f16 *)record.values(token, 0));

    f32 largest[row.STEPS] = {};
    row.each([&](int step, int i) { largest[step] = fmaxf(largest[step], fabsf(row.at[step][i])); });
    UNROLL for (int step = 0; step < row.STEPS; step++) largest[step] = max_of_lanes<4>(largest[step]);
    row.steps([&](int step, u32 column) {
        const f32 inverse = 127 / fmaxf(largest[step], 1e-30f);
        u32 steps[2] = {};
        UNROLL for (int i = 0; i < 8; i++)
            steps[i / 4] |= (__float2int_rn(row.at[step][i] * inverse) & 255) << i % 4 * 8;
        *(uint2 *)record.values(token, column) = {steps[0], steps[1]};
        if (column % 32 == 0) record.scale(token, column) = largest[step] / 127;
    });
}

// The first `tokens` of each image: standardised, or with `RAW` as they were.
template <class R, class Out, bool RAW> __global__ void expand(const R *records, Out *out, u32 images, u32 tokens) {
    const u32 image = warp_number() / tokens, token = warp_number() % tokens;
    if (image >= images) return;
    const R record = records[image];
    const float2 moments = RAW ? record.moments()[token] : float2{0, 1};
    Row<R::WIDTH>::steps([&](int, u32 column) {
        f32 x[8];
        R::decode(record.fetch(token, column), x);
        UNROLL for (int i = 0; i < 8; i++) x[i] = x[i] * moments.y + moments.x;
        if (RAW && token == 0) load<8>(record.cls() + column, x);
        store<8>(out + u64(warp_number()) * R::WIDTH + column, x);
    });
}
