// Copies the `chosen` rows of each of some stacked tables to their own table, or back. A warp to a row of `Piece`s.

template <class Piece, bool BACK>
__global__ void select_rows(Piece *tables, const u32 *chosen, Piece *selection, u32 stack, u32 rows, u32 count,
                            u32 width) {
    const u32 number = warp_number();
    if (number >= stack * count) return;
    Piece *there = tables + (u64(number / count) * rows + chosen[number % count]) * width;
    Piece *here = selection + u64(number) * width;
    for (u32 column = lane(); column < width; column += 32) {
        if (BACK) there[column] = here[column];
        else here[column] = there[column];
    }
}
