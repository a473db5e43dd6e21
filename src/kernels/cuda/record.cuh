// One image's stored tokens: the raw CLS row, the standardised values in `BITS`, each token's mean and deviation, and
// for 8 bits a scale to each 32 values of a token.

template <int TOKENS_, int WIDTH_, int BITS_> struct Record {
    static constexpr int TOKENS = TOKENS_, WIDTH = WIDTH_, BITS = BITS_, GROUPS = parts(WIDTH, 32);
    u8 *bytes;

    f32 *cls() const { return (f32 *)bytes; }
    u8 *values(u32 token, u32 column) const { return bytes + 4 * WIDTH + (token * WIDTH + column) * (BITS / 8); }
    float2 *moments() const { return (float2 *)values(TOKENS, 0); }
    f32 &scale(u32 token, u32 column) const { return ((f32 *)(moments() + TOKENS))[token * GROUPS + column / 32]; }

    // Eight values as they are stored. Loading is apart from decoding so that it can be started early.
    INLINE uint4 fetch(u32 token, u32 column) const {
        if constexpr (BITS == 16) return *(const uint4 *)values(token, column);
        const uint2 steps = *(const uint2 *)values(token, column);
        return {steps.x, steps.y, __float_as_uint(scale(token, column)), 0};
    }

    static INLINE void decode(uint4 fetched, f32 *x) {
        if constexpr (BITS == 16) unpack_eight<f16>(fetched, x);
        else UNROLL for (int i = 0; i < 8; i++)
            x[i] = i8((i < 4 ? fetched.x : fetched.y) >> i % 4 * 8) * __uint_as_float(fetched.z);
    }

    static INLINE uint4 halves(uint4 fetched) {
        f32 x[8];
        decode(fetched, x);
        return BITS == 16 ? fetched : pack_eight<f16>(x);
    }
};
