// Functions of a whole row in f32, a warp to a row of any width.

struct Line {
    u64 start;
    u32 width;

    template <class Visit> INLINE void each(Visit visit) const {
        for (u32 column = lane(); column < width; column += 32) visit(start + column);
    }

    template <class Term> INLINE f32 sum(Term term) const {
        f32 sum = 0;
        each([&](u64 at) { sum += term(at); });
        return sum_of_lanes(sum);
    }
};

// The softmax of `scale x`, or its log.
template <bool LOG> struct Softmax {
    static void forward(Line row, const f32 *x, f32 scale, f32 *y) {
        f32 top = -INFINITE;
        row.each([&](u64 at) { top = fmaxf(top, x[at]); });
        top = max_of_lanes(top);
        const f32 total = row.sum([&](u64 at) { return expf((x[at] - top) * scale); });
        const f32 normaliser = logf(total);
        row.each([&](u64 at) {
            y[at] = LOG ? (x[at] - top) * scale - normaliser : expf((x[at] - top) * scale) / total;
        });
    }

    static void backward(Line row, const f32 *, f32 scale, const f32 *y, const f32 *slope, f32 *out) {
        const f32 total = row.sum([&](u64 at) { return LOG ? slope[at] : slope[at] * y[at]; });
        row.each([&](u64 at) {
            out[at] = scale * (LOG ? slope[at] - expf(y[at]) * total : y[at] * (slope[at] - total));
        });
    }
};

// The row at length 1. `floor` is added to its squared length.
struct Unit {
    static f32 inverse_length(Line row, const f32 *x, f32 floor) {
        return 1 / sqrtf(row.sum([&](u64 at) { return x[at] * x[at]; }) + floor);
    }

    static void forward(Line row, const f32 *x, f32 floor, f32 *y) {
        const f32 inverse = inverse_length(row, x, floor);
        row.each([&](u64 at) { y[at] = x[at] * inverse; });
    }

    static void backward(Line row, const f32 *x, f32 floor, const f32 *y, const f32 *slope, f32 *out) {
        const f32 inverse = inverse_length(row, x, floor), along = row.sum([&](u64 at) { return slope[at] * y[at]; });
        row.each([&](u64 at) { out[at] = (slope[at] - along * y[at]) * inverse; });
    }
};

template <class Function> __global__ void rowwise(const f32 *x, f32 parameter, f32 *y, u32 rows, u32 width) {
    if (warp_number() < rows) Function::forward({u64(warp_number()) * width, width}, x, parameter, y);
}

template <class Function>
__global__ void rowwise_backward(const f32 *x, f32 parameter, const f32 *y, const f32 *slope, f32 *out, u32 rows,
                                 u32 width) {
    if (warp_number() < rows) Function::backward({u64(warp_number()) * width, width}, x, parameter, y, slope, out);
}

__global__ void row_dots(const f32 *x, const f32 *y, f32 *out, u32 rows, u32 width) {
    if (warp_number() >= rows) return;
    const f32 dot = Line{u64(warp_number()) * width, width}.sum([&](u64 at) { return x[at] * y[at]; });
    if (lane() == 0) out[warp_number()] = dot;
}
