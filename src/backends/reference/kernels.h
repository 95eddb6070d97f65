// The reference implementation of each primitive. Every input is dense.
#pragma once

#include "runtime/device/kernel.h"

namespace oarlock::reference {

using KernelFunction = void(const Operation& op, const KernelArgs& args);

KernelFunction run_map;

KernelFunction run_matmul, run_narrow_matmul, run_reduce, run_softmax, run_norm, run_attention;

KernelFunction run_copy, run_concat, run_pad, run_gather, run_iota, run_from_dims;

KernelFunction run_gather_elements, run_scatter_elements, run_flat_index, run_check_range,
    run_count_true, run_find_true;

KernelFunction run_arg_reduce, run_top_k, run_cumulative, run_unique, run_lookup,
    run_suppress_boxes, run_determinant;

KernelFunction run_format_number, run_parse_number, run_join_strings, run_change_case,
    run_split_strings, run_match_regex;

KernelFunction run_byte_matmul, run_pack_digits, run_unpack_digits, run_decode_blocks;

KernelFunction run_conv, run_separable_conv, run_pool, run_overlap_add;

KernelFunction run_resample, run_sample, run_box_pool, run_recurrent, run_linear_attention,
    run_fourier;

// Throws an input error unless each is in [0, steps].
void check_sequence_lengths(std::span<const int32_t> lengths, int64_t steps);

// Applies the operation's epilogue, if it has one, to output 0 in place.
void apply_epilogue(const Operation& op, const KernelArgs& args, size_t first_extra);

// The offset of element [row][column] of a packed matrix of `rows` rows.
int64_t packed_offset(int64_t rows, int64_t row, int64_t column);

}  // namespace oarlock::reference
