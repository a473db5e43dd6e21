// From 8-bit pixels to the model's first tokens.

// Along one side: `len` pixels of the view from `to` show the picture from `start`, `step` of its `size` to each.
struct Span {
    f32 start, step;
    u32 to, len, size;

    f32 centre(int at) const { return start + (at - int(to) + 0.5f) * step; }
    int first(int at) const { return max(0, int(centre(at) - 2 * fmaxf(step, 1) + 0.5f)); }
    int end(int at) const { return min(int(size), int(centre(at) + 2 * fmaxf(step, 1) + 0.5f)); }
    bool shows(u32 at) const { return at - to < len; }

    // Pillow's antialiased bicubic or bilinear at the view's pixel `at`, rounded to 8 bits.
    template <class Pixel> INLINE uchar4 resample(int at, bool linear, Pixel pixel) const {
        const f32 inverse = 1 / fmaxf(step, 1), middle = centre(at) - 0.5f;
        f32 sums[4] = {};
        for (int tap = first(at), last = end(at); tap < last; tap++) {
            const f32 x = fminf(fabsf(tap - middle) * inverse, 2);
            const f32 cubic = x < 1 ? (1.5f * x - 2.5f) * x * x + 1 : ((2.5f - 0.5f * x) * x - 4) * x + 2;
            const f32 weight = linear ? fmaxf(1 - x, 0) : cubic;
            const u8 *colours = pixel(tap);
            UNROLL for (int c = 0; c < 3; c++) sums[c] += weight * colours[c];
            sums[3] += weight;
        }
        auto level = [&, share = 1 / sums[3]](int c) { return u8(fminf(fmaxf(sums[c] * share + 0.5f, 0), 255)); };
        return {level(0), level(1), level(2), 0};
    }
};

struct Picture {
    u32 offset, mirrored, linear;
    Span x, y;
};

// Resizes, crops, pads, mirrors and normalises into (images, patches, pixels x 3). A block makes 16 x 16 pixels, down
// the columns first as the CPU does, and a step is at most `LONGEST`. `colours` has the padding's three levels, and
// then the three factors and offsets that normalise a level.
template <class Out, int SIZE, int PATCH, int LONGEST>
__global__ void cut_patches(const Picture *pictures, const f32 *colours, Out *out) {
    constexpr int SIDE = 16, GRID = SIZE / PATCH;
    __shared__ uchar4 columns[SIDE][(SIDE + 4) * LONGEST + 2];
    const Picture picture = pictures[blockIdx.z];
    const Span across = picture.x, down = picture.y;
    const u8 *pixels = (const u8 *)pictures + picture.offset;
    const u32 left = blockIdx.x * SIDE, x = left + threadIdx.x % SIDE;
    const u32 row = threadIdx.x / SIDE, y = blockIdx.y * SIDE + row;

    const int first = across.first(left), end = across.end(left + SIDE - 1);
    for (int column = first + threadIdx.x % SIDE; column < end && down.shows(y); column += SIDE)
        columns[row][column - first] =
            down.resample(y, picture.linear, [&](int tap) { return pixels + 3 * (tap * across.size + column); });
    __syncthreads();
    if (x >= SIZE || y >= SIZE) return;
    f32 levels[] = {colours[0], colours[1], colours[2]};
    if (across.shows(x) && down.shows(y)) {
        const uchar4 pixel =
            across.resample(x, picture.linear, [&](int tap) { return (const u8 *)&columns[row][tap - first]; });
        levels[0] = pixel.x, levels[1] = pixel.y, levels[2] = pixel.z;
    }
    const u32 place = picture.mirrored ? SIZE - 1 - x : x;
    const u32 patch = (blockIdx.z * GRID + y / PATCH) * GRID + place / PATCH;
    UNROLL for (int c = 0; c < 3; c++) {
        const f32 value = levels[c] * colours[3 + c] + colours[6 + c];
        store<1>(out + ((u64(patch) * PATCH + y % PATCH) * PATCH + place % PATCH) * 3 + c, &value);
    }
}

// Each image's `LEAD` CLS tokens, which `positions` starts with whole, and then its patches with their positions added.
template <class In, class Out, int TOKENS, int LEAD, int WIDTH>
__global__ void place_tokens(const In *patches, const f32 *positions, Out *out, u32 images) {
    const u32 image = warp_number() / TOKENS, token = warp_number() % TOKENS;
    if (image >= images) return;
    Row<WIDTH> row(positions, token);
    if (int(token) >= LEAD) {
        const Row<WIDTH> patch(patches, warp_number() - LEAD * (image + 1));
        row.each([&](int step, int i) { row.at[step][i] += patch.at[step][i]; });
    }
    row.write(out, warp_number());
}
