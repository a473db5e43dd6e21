// The optimisers' steps, in place, `N` values to a thread.

template <int N>
__global__ void sgd(f32 *weight, f32 *velocity, const f32 *gradient, u32 count, f32 lr, f32 momentum, f32 decay) {
    const u32 at = thread_number() * N;
    if (at >= count) return;
    f32 w[N], v[N], g[N];
    load<N>(weight + at, w), load<N>(velocity + at, v), load<N>(gradient + at, g);
    UNROLL for (int i = 0; i < N; i++) v[i] = momentum * v[i] + g[i] + decay * w[i], w[i] -= lr * v[i];
    store<N>(weight + at, w), store<N>(velocity + at, v);
}

// The step's number is read from memory, so that a captured graph can follow it. `new_` are one less the betas.
template <int N>
__global__ void adamw(f32 *weight, f32 *mean, f32 *square, const f32 *gradient, const u32 *step, u32 count, f32 lr,
                      f32 decay, f32 new_mean, f32 new_square, f32 epsilon) {
    const u32 at = thread_number() * N;
    if (at >= count) return;
    const f32 first = -lr / expm1f(*step * log1pf(-new_mean)), second = -1 / expm1f(*step * log1pf(-new_square));
    f32 w[N], m[N], s[N], g[N];
    load<N>(weight + at, w), load<N>(mean + at, m), load<N>(square + at, s), load<N>(gradient + at, g);
    UNROLL for (int i = 0; i < N; i++) {
        m[i] += new_mean * (g[i] - m[i]), s[i] += new_square * (g[i] * g[i] - s[i]);
        w[i] = (1 - lr * decay) * w[i] - first * m[i] / (sqrtf(second * s[i]) + epsilon);
    }
    store<N>(weight + at, w), store<N>(mean + at, m), store<N>(square + at, s);
}
