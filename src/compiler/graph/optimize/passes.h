// The steps of optimize(), in the order that it runs them.
#pragma once

#include "compiler/graph/legalize/passes.h"
#include "compiler/target/target.h"

namespace canter {

// Parameters and results of 4-bit integers become the bytes that hold them.
void pack_nibbles(Module& module);

// A function of f32s that asks for more than the default accuracy is computed in f64, and rounded. So is a product
// whose algorithm accumulates in f64.
void meet_accuracies(Module& module);

// Where a slice or a gather picks a few rows of what a product has made, only those rows are computed.
void narrow_to_picks(Module& module);

// A reduction or scatter whose results each have a plain combiner of their own, as the parts of a complex sum do,
// becomes one for each result.
void separate_results(Module& module);

// The gradient of select(c, update(x), x) splits a whole array by c and adds the two halves up again. That becomes a
// choice between the array and an update of it.
void rejoin_split_sums(Module& module);

// An update of zeros that is then added to an array becomes an update of that array.
void add_in_place(Module& module);

// A window that grows from one end of a dimension becomes a Scan, and a long one that slides becomes two. A large
// window of several dimensions is taken one dimension at a time.
void find_scans(Module& module);

// An FFT becomes transforms of rows that fit a workgroup, and products with small matrices.
void expand_ffts(Module& module);

// Argmax and argmin become two plain reductions, which vectorise.
void find_arg_extremes(Module& module);

// Becomes a ReduceWindow that finds each window's choice, and a sum over the windows that cover each element.
void lower_select_and_scatter(Module& module);

// Where one operand of a DotGeneral repeats along a batch dimension, the other's matching batches become more rows.
void group_repeated_batches(Module& module);

// A contraction of two operands that are each (codes - zero point) * scale becomes one of the codes, in the types of a
// dot instruction, with the zero points and scales applied to its sums.
void contract_in_integers(Module& module, const Target& target);

// Sums of narrow floats run in f32, and contractions in their result's type or a wider one. A contraction's operands
// get that type too, unless a dot instruction of the target takes narrower ones.
void widen_accumulation(Module& module, const Target& target);

// Products whose results pass through an exponential, and are then only reduced along their rows or columns, become
// Scores, and those reductions become Attentions. Where the weights of one are a softmax, it computes that online.
void fuse_attention(Module& module, const AttentionTuning& tuning);

// An Attention that only finds the rows' maxima and sums takes them from one with values that has the same scores.
void share_softmax_statistics(Module& module);

// A long Scan by a formula is done in blocks, which round less and run side by side.
void block_formula_scans(Module& module);

// The same for a plain Scan with fewer than `busy_lines` lines, unless a GPU's workgroups can scan it as it is.
void block_scans_of_few_lines(Module& module, int64_t busy_lines);

// What passes from one convolution to the next is stored with its channels last, however the program has it.
void put_channels_last(Module& module);

// Padding becomes a Pad. A convolution of a dilated input becomes one for each phase, which skips the holes.
void lower_convolutions(Module& module);

// Copies an operand of a DotGeneral into a better layout, where each of its elements is used many times.
void lay_out_operands(Module& module);

// A 3x3 convolution of many channels becomes 16 products between transforms, with 4/9 of the multiplications.
void use_winograd(Module& module);

// A long reduction is done in parts, which threads can share and which round less.
void split_reductions(Module& module);

// Lays out the narrow operands of a contraction so that a GEMM can read neighbours along K as one word.
void lay_out_words(Module& module, const Target& target);

// A choice between an array and an update of it becomes an update that changes nothing where it is not chosen.
void choose_updates(Module& module);

// An update of most of an array, from that array's own elements, becomes a new array. Very many updates of a small
// array are summed in parts.
void rewrite_updates(Module& module);

// Moves out of loops what does not change in them, unless it would take much more memory than what it is made from.
void hoist_invariants(Module& module);

// What is computed from frozen weights alone, such as a batch norm's scale, is stored, so that it can be computed once.
void store_frozen_values(Module& module);

// A large concatenation becomes one update for each part, so that each part is computed straight into its place.
void concatenate_in_place(Module& module);

// A carry whose every row a counted loop replaces unread, as the results of jax.lax.scan are, starts undefined.
void skip_overwritten_inits(Module& module);

}  // namespace canter
