// Each query's cheapest partners, from its dot products with all points. A warp to a query.
//
// A candidate is one number that sorts by floor and then by index. The lanes hold the best 32 so far in order, and a
// longer list takes another pass for each further 32.

constexpr u64 NONE = ~0ull;

// Flips a float's bits so that they sort as it does, and back.
INLINE u32 sortable(u32 bits) { return bits ^ (bits >> 31 ? ~0u : 1u << 31); }
INLINE u32 unsortable(u32 bits) { return bits ^ (bits >> 31 ? 1u << 31 : ~0u); }

// `terms` has each point's squared length and inverse size. `out` gets `k` pairs of floor and index for each query.
__global__ void cheapest(const f32 *dots, const u32 *queries, const float2 *terms, f32 least, uint2 *out, u32 count,
                         u32 points, u32 k) {
    constexpr int AT_ONCE = 8;
    if (warp_number() >= count) return;
    const u32 query = queries[warp_number()];
    const float2 own = terms[query];
    dots += u64(warp_number()) * points, out += u64(warp_number()) * k;

    u64 after = 0;
    for (u32 done = 0; done < k; done += 32) {
        const u32 last = min(k - done, 32) - 1;
        u64 held = NONE, limit = NONE;
        for (u32 first = 0; first < points; first += 32 * AT_ONCE) {
            u64 offers[AT_ONCE];
            bool any = false;
            UNROLL for (int i = 0; i < AT_ONCE; i++) {
                const u32 index = first + 32 * i + lane(), at = min(index, points - 1);
                const float2 other = terms[at];
                const f32 floor = (other.x + own.x - 2 * dots[at]) / (other.y + own.y);
                const u64 offer = u64(sortable(__float_as_uint(floor < least ? 3.40282347e38f : floor))) << 32 | index;
                offers[i] = index < points && index != query && offer > after ? offer : NONE;
                any |= offers[i] < limit;
            }
            if (!__any_sync(WARP, any)) continue;
            UNROLL for (int i = 0; i < AT_ONCE; i++)
                while (const u32 entering = __ballot_sync(WARP, offers[i] < limit)) {
                    const u32 from = 31 - __clz(entering);
                    const u64 offer = __shfl_sync(WARP, offers[i], from), before = __shfl_up_sync(WARP, held, 1);
                    if (offer < held) held = lane() > 0 && offer < before ? before : offer;
                    limit = __shfl_sync(WARP, held, last);
                    if (lane() == from) offers[i] = NONE;
                }
        }
        if (lane() <= last) out[done + lane()] = {unsortable(held >> 32), u32(held)};
        after = limit;
    }
}
