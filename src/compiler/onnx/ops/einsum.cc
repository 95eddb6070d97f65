// Einsum, as transposes, sums and matrix products of two operands at a time.
#include <algorithm>
#include <map>

#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/widening.h"

namespace oarlock::onnx {
namespace {

// A letter, or for the axes of an ellipsis ..., -2, -1.
using Labels = Ints;

struct Term {
  Val value;
  Labels labels;  // One for each axis.

  int64_t axis_of(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }
  const Dim& size_of(int64_t label) const { return value->dim(axis_of(label)); }
};

bool contains(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

Labels chained(std::initializer_list<Labels> lists) {
  Labels all;
  for (const Labels& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Labels parse_labels(std::string_view text, int64_t ellipsis_rank) {
  Labels labels;
  const size_t ellipsis = text.find("...");
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == ellipsis) {
      labels = chained({labels, axis_range(-ellipsis_rank, 0)});
      i += 2;
    } else if ((text[i] >= 'a' && text[i] <= 'z') || (text[i] >= 'A' && text[i] <= 'Z')) {
      labels.push_back(text[i]);
    } else {
      fail(ErrorKind::kModel, "'{}' is not a valid term of an equation", text);
    }
  }
  return labels;
}

std::vector<Term> parse_inputs(const NodeContext& c, std::string_view text) {
  if (std::ranges::count(text, ',') + 1 != c.input_count()) {
    fail(ErrorKind::kModel, "'{}' does not describe {} inputs", text, c.input_count());
  }
  std::vector<Term> terms;
  for (Val input : c.inputs()) {
    const std::string_view term = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), term.size() + 1));
    terms.push_back({widen(c.b, input), parse_labels(term, input->rank() - std::ssize(term) + 3)});
    if (std::ssize(terms.back().labels) != input->rank()) {
      fail(ErrorKind::kModel, "the term '{}' does not describe {}", term, to_string(input->type));
    }
  }
  return terms;
}

// Without an arrow, it is the ellipsis and then the letters that occur once, in order.
Labels output_labels(const std::vector<Term>& terms, std::optional<std::string_view> text) {
  Labels all;
  for (const Term& term : terms) all.insert(all.end(), term.labels.begin(), term.labels.end());
  std::ranges::sort(all);
  const int64_t ellipsis_rank = all.empty() ? 0 : std::max<int64_t>(-all[0], 0);
  if (!text) {
    Labels output = axis_range(-ellipsis_rank, 0);
    for (const int64_t label : all) {
      if (label > 0 && std::ranges::equal_range(all, label).size() == 1) output.push_back(label);
    }
    return output;
  }
  Labels output = parse_labels(*text, ellipsis_rank);
  for (const int64_t label : output) {
    if (!contains(all, label) || std::ranges::count(output, label) > 1) {
      fail(ErrorKind::kModel, "the output's '{}' repeats, or is in no input",
           static_cast<char>(label));
    }
  }
  return output;
}

Val arranged(Builder& b, const Term& term, const Labels& order) {
  Ints perm;
  for (const int64_t label : order) perm.push_back(term.axis_of(label));
  return b.transpose(term.value, std::move(perm));
}

Term take_diagonals(Builder& b, Term term) {
  for (int64_t second = 1; second < term.value->rank(); ++second) {
    const int64_t label = term.labels[second];
    const int64_t first = term.axis_of(label);
    if (first == second) continue;
    const Dim size = term.size_of(label);
    Val square = b.move_axis(b.move_axis(term.value, second, -1), first, -1);
    const Dims others = sizes_between(square, 0, square->rank() - 2);
    square = with_shape(b, square, joined(others, {size, size}),
                        "an operand, with the axes of its diagonal last,");
    term.value = b.gather(merge_axes_from(b, square, square->rank() - 2),
                          b.mul(b.iota(size), b.from_dim(size + 1)), -1);
    term.labels.erase(term.labels.begin() + second);
    term.labels.erase(term.labels.begin() + first);
    term.labels.push_back(label);
    second = 0;
  }
  return term;
}

Term sum_all_but(Builder& b, const Term& term, const Labels& needed) {
  Labels kept;
  Ints axes;
  for (const int64_t label : term.labels) {
    if (contains(needed, label)) {
      kept.push_back(label);
    } else {
      axes.push_back(term.axis_of(label));
    }
  }
  return {b.reduce("sum", term.value, axes, false), kept};
}

Dims sizes_of(const Term& term, const Labels& labels) {
  Dims sizes;
  for (const int64_t label : labels) sizes.push_back(term.size_of(label));
  return sizes;
}

Val as_matrices(Builder& b, const Term& term, const Labels& batch, const Labels& rows,
                const Labels& columns) {
  Dims shape = sizes_of(term, batch);
  shape.push_back(product(sizes_of(term, rows)));
  shape.push_back(product(sizes_of(term, columns)));
  return b.reshape(arranged(b, term, chained({batch, rows, columns})), shape);
}

// A matrix product broadcasts its batch axes, but not the one that it sums over.
void broadcast_along(Builder& b, const Labels& labels, Term& left, Term& right) {
  for (const int64_t label : labels) {
    const Dim size = broadcast(left.size_of(label), right.size_of(label));
    for (Term* term : {&left, &right}) {
      Dims shape = term->value->shape();
      shape[term->axis_of(label)] = size;
      term->value = b.broadcast(term->value, shape);
    }
  }
}

Term contract(Builder& b, Term left, Term right, const Labels& needed) {
  left = sum_all_but(b, left, chained({needed, right.labels}));
  right = sum_all_but(b, right, chained({needed, left.labels}));
  Labels batch;
  Labels rows;
  Labels inner;
  Labels columns;
  for (const int64_t label : left.labels) {
    (!contains(right.labels, label) ? rows
     : contains(needed, label)      ? batch
                                    : inner)
        .push_back(label);
  }
  for (const int64_t label : right.labels) {
    if (!contains(left.labels, label)) columns.push_back(label);
  }
  broadcast_along(b, inner, left, right);
  Val x = as_matrices(b, left, batch, rows, inner);
  Val y = as_matrices(b, right, batch, inner, columns);
  Val result = inner.empty() ? b.mul(x, y) : b.matmul(x, y);

  Dims shape = sizes_between(result, 0, result->rank() - 2);
  for (const int64_t label : rows) shape.push_back(left.size_of(label));
  for (const int64_t label : columns) shape.push_back(right.size_of(label));
  return {b.reshape(result, shape), chained({batch, rows, columns})};
}

Vals lower_einsum(NodeContext& c) {
  std::string text = c.text("equation");
  std::erase(text, ' ');
  const std::string_view equation = text;
  const size_t arrow = equation.find("->");
  std::vector<Term> terms = parse_inputs(c, equation.substr(0, arrow));
  const Labels output = output_labels(
      terms, arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)));
  for (Term& term : terms) term = take_diagonals(c.b, term);

  std::map<int64_t, size_t> last_term;  // In which each label occurs.
  for (size_t index = 0; index < terms.size(); ++index) {
    for (const int64_t label : terms[index].labels) last_term[label] = index;
  }
  Term result = terms[0];
  for (size_t next = 1; next < terms.size(); ++next) {
    Labels needed = output;
    for (const auto& [label, last] : last_term) {
      if (last > next) needed.push_back(label);
    }
    result = contract(c.b, result, terms[next], needed);
  }
  return {c.b.cast(arranged(c.b, sum_all_but(c.b, result, output), output), c.input(0)->dtype())};
}

constexpr OperatorRow kRows[] = {
    {"Einsum", lower_einsum, "equation"},
};

}  // namespace

OperatorRows einsum_operators() { return kRows; }

}  // namespace oarlock::onnx
