#include "compiler/onnx/ops/strings.h"

#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/selection.h"
#include "core/strings.h"
#include "program/primitives/strings.h"

namespace oarlock::onnx {
namespace {

Vals lower_string_concat(NodeContext& c) { return {c.b.apply(prim::kJoinStrings, c.inputs())}; }

// The first split only counts, which sizes the second.
Vals lower_string_split(NodeContext& c) {
  Builder& b = c.b;
  const Attributes attributes{{"delimiter", c.text("delimiter", "")},
                              {"limit", c.integer("maxsplit", -1)}};
  Val counts = b.add_node(prim::kSplitStrings, {c.input(0)}, attributes, {0})[1];
  const Dims width = b.read_sizes(b.max(b.reduce("max", flatten(b, counts), {0}), 0));
  return b.add_node(prim::kSplitStrings, {c.input(0)}, attributes, width);
}

Val change_case(NodeContext& c, Val x, bool upper) {
  const std::string locale = c.text("locale", "");
  if (locale.starts_with("tr") || locale.starts_with("az")) {
    fail(ErrorKind::kModel, "the locale '{}' has rules for case that are not supported", locale);
  }
  return c.b.apply(prim::kChangeCase, {x}, {{"upper", int64_t{upper}}});
}

Vals lower_string_normalizer(NodeContext& c) {
  Builder& b = c.b;
  Val x = c.input(0);
  if (x->rank() != 1 && (x->rank() != 2 || is_equal(x->dim(0), 1) == 0)) {
    fail(ErrorKind::kModel, "the input must have shape [C] or [1, C], not {}", to_string(x->type));
  }
  Val words = b.reshape(x, {x->dim(-1)});
  if (const Strings list = c.strings("stopwords"); !list.empty()) {
    const auto fold = [&](Val text) {
      return c.flag("is_case_sensitive") ? text : change_case(c, text, false);
    };
    Val stopwords = b.constant(make_string_tensor({std::ssize(list)}, list));
    Val position = find_elements(b, fold(words), fold(stopwords));
    words = compress(b, words, b.equal(position, b.from_dim(std::ssize(list))), 0);
  }
  const std::string action = choice(c, "case_change_action", {"NONE", "LOWER", "UPPER"});
  if (action != "NONE") words = change_case(c, words, action == "UPPER");
  // With no words left, the result is one empty string.
  words = b.pad(words, {0}, {is_equal(words->dim(0), 0)}, zero_of(b, DType::kString));
  return {x->rank() == 2 ? b.unsqueeze(words, {0}) : words};
}

Vals lower_regex_full_match(NodeContext& c) {
  const Operation match{&prim::kMatchRegex, {{"pattern", c.text("pattern")}}};
  // Trying it once refuses a bad pattern now, and not at the first run.
  const Tensor sample = make_string_tensor({}, {""});
  c.b.module().evaluator()(match, {&sample, 1}, {});
  return {c.b.apply(prim::kMatchRegex, {c.input(0)}, match.attributes)};
}

constexpr OperatorRow kRows[] = {
    {"RegexFullMatch", lower_regex_full_match, "pattern"},
    {"StringConcat", lower_string_concat},
    {"StringNormalizer", lower_string_normalizer,
     "case_change_action is_case_sensitive locale stopwords"},
    {"StringSplit", lower_string_split, "delimiter maxsplit"},
};

}  // namespace

Val cast_string(Builder& b, Val x, DType to) {
  if (x->dtype() == to) return x;
  if (to == DType::kString) return b.apply(prim::kFormatNumber, {x});
  return b.apply(prim::kParseNumber, {x}, {{"dtype", as_attribute(to)}});
}

OperatorRows string_operators() { return kRows; }

}  // namespace oarlock::onnx
