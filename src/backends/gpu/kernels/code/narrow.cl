// Reads weights that are packed as prim::NarrowFormat says. `b` is their bits: bytes of records, or
// half-precision elements. The host defines BITS, BLOCK and the offsets in a record, in words.

// As many rows of a column as a word of codes holds.
#define GROUP_ROWS (BITS == 16 ? 1 : 32 / BITS)

#if BITS == 16
FUNCTION void widen_group(GLOBAL const u16* b, i64 blocks, i64 group, i64 column, f32* weights) {
  weights[0] = FROM_HALF(b[((column >> 4) * blocks + group) * 16 + (column & 15)]);
}
#else
// Bytes need not be aligned, though prepared weights always are.
FUNCTION u32 word_at(GLOBAL const u8* record, i64 index) {
  GLOBAL const u8* at = record + 4 * index;
  if (((u64)record & 3) == 0) return *(GLOBAL const u32*)at;
  return at[0] | (u32)at[1] << 8 | (u32)at[2] << 16 | (u32)at[3] << 24;
}

FUNCTION void widen_group(GLOBAL const u8* b, i64 blocks, i64 group, i64 column, f32* weights) {
  const int within = (int)(column & 15);
  const i64 word = peel(&group, BLOCK / GROUP_ROWS);
  GLOBAL const u8* record = b + ((column >> 4) * blocks + group) * RECORD_WORDS * 4;
#if SCALE_BYTES == 4
  const f32 scale = f32_of_bits(word_at(record, within));
#else
  const f32 scale = from_float16((u16)(word_at(record, within / 2) >> within % 2 * 16));
#endif
#if ZERO_BYTES == 4
  const f32 zero = f32_of_bits(word_at(record, ZEROS_AT + within));
#elif ZERO_BYTES == 1
  const f32 zero = (f32)record[ZEROS_AT * 4 + within];
#else
  const f32 zero = 1 << (BITS - 1);
#endif
  const u32 codes = word_at(record, CODES_AT + word * 16 + within);
  UNROLL for (int i = 0; i < GROUP_ROWS; ++i) {
    weights[i] = ((f32)(codes >> i * BITS & ((1 << BITS) - 1)) - zero) * scale;
  }
}
#endif
