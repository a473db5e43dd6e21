// A row that a warp holds in its registers, `N` neighbouring values to a lane at each step.

template <int WIDTH> struct Row {
    static constexpr int N = WIDTH % 8 ? 1 : 8, STEPS = parts(WIDTH, 32 * N);
    f32 at[STEPS][N] = {};

    // Visits each step at which this lane has values, with their first column.
    template <class Visit> static INLINE void steps(Visit visit) {
        UNROLL for (int step = 0; step < STEPS; step++) {
            const u32 column = (32 * step + lane()) * N;
            if (WIDTH % (32 * N) == 0 || column < WIDTH) visit(step, column);
        }
    }

    template <class Visit> static INLINE void each(Visit visit) {
        steps([&](int step, u32) { UNROLL for (int i = 0; i < N; i++) visit(step, i); });
    }

    template <class Term> static INLINE f32 mean(Term term) {
        f32 sum = 0;
        each([&](int step, int i) { sum += term(step, i); });
        return sum_of_lanes(sum) * (1.f / WIDTH);
    }

    template <class T> INLINE Row(const T *rows, u64 row = 0) {
        steps([&](int step, u32 column) { load<N>(rows + row * WIDTH + column, at[step]); });
    }

    template <class T> INLINE void write(T *rows, u64 row = 0) const {
        steps([&](int step, u32 column) { store<N>(rows + row * WIDTH + column, at[step]); });
    }

    // Takes the mean off and divides by the deviation. Returns those two.
    INLINE float2 standardise(f32 epsilon) {
        const f32 centre = mean([&](int step, int i) { return at[step][i]; });
        each([&](int step, int i) { at[step][i] -= centre; });
        const f32 variance = mean([&](int step, int i) { return at[step][i] * at[step][i]; });
        const f32 deviation = sqrtf(variance + epsilon), inverse = 1 / deviation;
        each([&](int step, int i) { at[step][i] *= inverse; });
        return {centre, deviation};
    }
};
