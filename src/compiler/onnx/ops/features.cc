// Operators that turn words and categories into features.
#include <algorithm>

#include "base/math.h"
#include "compiler/onnx/ops/selection.h"
#include "core/strings.h"

namespace oarlock::onnx {
namespace {

Val vector_of(Builder& b, const Strings& values) {
  return b.constant(make_string_tensor({std::ssize(values)}, values));
}
Val vector_of(Builder& b, const Ints& values) {
  return b.constant(Tensor::from_ints(DType::kInt64, {std::ssize(values)}, values));
}
Val vector_of(Builder& b, const Doubles& values) {
  return b.constant(Tensor::from_doubles(DType::kFloat32, {std::ssize(values)}, values));
}

// The one attribute such as `keys_strings` or `keys_int64s` that has this prefix.
Val list_attribute(NodeContext& c, const std::string& prefix) {
  Builder& b = c.b;
  if (c.has(prefix + "_strings")) return vector_of(b, c.strings(prefix + "_strings"));
  if (c.has(prefix + "_int64s")) return vector_of(b, c.ints(prefix + "_int64s"));
  if (c.has(prefix + "_floats")) return vector_of(b, c.numbers(prefix + "_floats"));
  if (c.has(prefix + "_tensor")) return flatten(b, b.constant(c.tensor(prefix + "_tensor")));
  fail(ErrorKind::kModel, "it needs one of the attributes '{}_*'", prefix);
}

// Every run of `length` tokens at equal distances of up to `max_skip` + 1, as [B, runs, length].
// A run that passes the end of its row holds `absent` there.
Val runs_of(Builder& b, Val tokens, int64_t length, int64_t max_skip, Val absent) {
  const Dim& count = tokens->dim(1);
  const Dim distances = length == 1 ? 1 : min(saturating_add(max_skip, 1), count);
  Val steps = b.mul(b.add(b.iota(distances, 0, 3), 1), b.iota(length, 2, 3));
  Val positions = b.min(b.add(b.iota(count, 1, 3), steps), b.from_dim(count));
  Val padded = b.pad(tokens, {0, 0}, {0, 1}, absent);
  return b.gather(padded, b.reshape(positions, {distances * count, length}), 1);
}

// How often each n-gram occurs in each row of x, as [B, width].
Val count_ngrams(NodeContext& c, Val x, const Ints& columns, const Dim& width) {
  Builder& b = c.b;
  const int64_t shortest = c.integer("min_gram_length");
  const int64_t longest = c.integer("max_gram_length");
  const int64_t max_skip = c.integer("max_skip_count");
  if (shortest < 1 || longest < shortest || max_skip < 0) {
    fail(ErrorKind::kModel, "n-grams cannot have lengths from {} to {} and skip {} items", shortest,
         longest, max_skip);
  }
  // Items become their first position in the pool, so n-grams are rows of integers.
  Val pool = list_attribute(c, "pool");
  Val tokens = find_elements(b, is_integer(x->dtype()) ? b.cast(x, DType::kInt64) : x, pool);
  Val pool_tokens = find_elements(b, pool, pool);
  Ints starts = c.ints("ngram_counts");
  starts.push_back(pool->dim(0).constant());

  // An extra column takes the runs that are not in the pool.
  Val counts = b.full({x->dim(0), width + 1}, DType::kFloat32, 0);
  int64_t seen = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const int64_t start = starts[length - 1];
    if (start < 0 || starts[length] < start || (starts[length] - start) % length != 0 ||
        (starts[length] - start) / length > std::ssize(columns) - seen) {
      fail(ErrorKind::kModel, "ngram_counts does not fit the pool and ngram_indexes");
    }
    const int64_t size = (starts[length] - start) / length;
    Ints targets(columns.begin() + seen, columns.begin() + seen + size);
    targets.push_back(width.constant());
    seen += size;
    if (size == 0 || length < shortest || length > longest) continue;
    Val ngrams = b.reshape(b.slice(pool_tokens, 0, start, size * length), {size, length});
    Val runs = runs_of(b, tokens, length, max_skip, b.from_dim(pool->dim(0)));
    Val found = b.gather(vector_of(b, targets), find_rows(b, runs, ngrams), 0);
    counts =
        scatter_elements(b, counts, found, b.full(found->shape(), DType::kFloat32, 1), 1, "add");
  }
  return b.slice(counts, 1, 0, width);
}

Vals lower_tf_idf_vectorizer(NodeContext& c) {
  Builder& b = c.b;
  Val x = c.input(0);
  if (x->rank() > 2) fail(ErrorKind::kModel, "expected [C] or [N, C], not {}", to_string(x->type));
  const Ints columns = c.ints("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0) {
    fail(ErrorKind::kModel, "ngram_indexes must be a list of indices that are not negative");
  }
  const Dim width = Dim(std::ranges::max(columns)) + 1;
  Val rows = x->rank() == 2 ? x : b.reshape(x, {1, x->type.count()});
  Val y = count_ngrams(c, rows, columns, width);

  const std::string mode = c.text("mode");
  if (mode != "TF" && mode != "IDF" && mode != "TFIDF") {
    fail(ErrorKind::kModel, "mode is '{}', not TF, IDF or TFIDF", mode);
  }
  if (mode == "IDF") y = b.min(y, 1);
  if (mode != "TF" && !c.numbers("weights").empty()) {
    // The weights go by the pool, as in the specification. onnx.reference takes them by column.
    Val weights = scatter_elements(b, b.full({width}, DType::kFloat32, 0), vector_of(b, columns),
                                   vector_of(b, c.numbers("weights")), 0);
    y = b.mul(y, weights);
  }
  return {x->rank() == 2 ? y : b.squeeze(y, {0})};
}

Val default_label(NodeContext& c, DType dtype) {
  Builder& b = c.b;
  if (c.has("default_tensor")) return b.reshape(b.constant(c.tensor("default_tensor")), {1});
  if (dtype == DType::kString) return vector_of(b, Strings{c.text("default_string", "_Unused")});
  if (is_float(dtype)) return b.cast(vector_of(b, Doubles{c.number("default_float", -0.0)}), dtype);
  return b.cast(vector_of(b, Ints{c.integer("default_int64", -1)}), dtype);
}

Vals lower_label_encoder(NodeContext& c) {
  Builder& b = c.b;
  Val x = c.input(0);
  // The first version maps between strings and their positions, in whichever direction fits.
  const bool has_classes = c.has("classes_strings");
  Val keys = list_attribute(c, has_classes ? "classes" : "keys");
  Val values = has_classes ? b.iota(keys->dim(0)) : list_attribute(c, "values");
  if (has_classes && x->dtype() != DType::kString) std::swap(keys, values);
  const Dim count = keys->dim(0);
  if (values->dim(0) != count) {
    fail(ErrorKind::kModel, "there are {} keys, but {} values", count.constant(),
         values->dim(0).constant());
  }
  // Of equal keys, the last one counts.
  const auto reversed = [&](Val list) { return b.slice(list, 0, count - 1, count, -1); };
  Val labels = b.concat({reversed(values), default_label(c, values->dtype())}, 0);
  return {b.gather(labels, find_elements(b, x, reversed(keys)), 0)};
}

Vals lower_binarizer(NodeContext& c) {
  Builder& b = c.b;
  Val x = c.input(0);
  Val real = is_float(x->dtype()) ? x : b.cast(x, DType::kFloat64);
  return {b.cast(b.less(c.number("threshold", 0), real), x->dtype())};
}

constexpr OperatorRow kRows[] = {
    {"Binarizer", lower_binarizer, "threshold", "ai.onnx.ml"},
    {"LabelEncoder", lower_label_encoder,
     "classes_strings default_float default_int64 default_string default_tensor keys_floats "
     "keys_int64s keys_strings keys_tensor values_floats values_int64s values_strings "
     "values_tensor",
     "ai.onnx.ml"},
    {"TfIdfVectorizer", lower_tf_idf_vectorizer,
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
     "pool_strings weights"},
};

}  // namespace

OperatorRows feature_operators() { return kRows; }

}  // namespace oarlock::onnx
