// Models across devices with memory of their own: every copy and every wait is counted.
#include <gtest/gtest.h>

#include <future>
#include <random>

#include "compiler/compiler.h"
#include "program/primitives/math.h"
#include "tests/api/mock_device.h"
#include "tests/api/test_models.h"
#include "tests/expect_error.h"

namespace oarlock::testing {
namespace {

using Counts = MockDevice::Counts;
using Rules = std::vector<DeviceRule>;

constexpr int32_t kA = 1;
constexpr int32_t kB = 2;

bool lacks_softmax(const Operation& op, std::span<const DType>, std::span<const DType>) {
  return !op.is(prim::kSoftmax);
}

bool lacks_fusions(const Operation& op, std::span<const DType>, std::span<const DType>) {
  return !op.is(prim::kAttention) && !op.attributes.has("epilogue");
}

GraphWriter loop_body(const Strings& carried, const Strings& results) {
  GraphWriter body;
  body.graph->inputs = {{"trip", {}}, {"go", {}}};
  for (const std::string& name : carried) body.graph->inputs.push_back({name, {}});
  for (const std::string& name : results) body.graph->outputs.push_back({name, {}});
  return body;
}

GraphWriter with_trips() {
  GraphWriter writer = with_rows();
  writer.input("trips", DType::kInt64, {});
  return writer;
}

class Placed : public ::testing::Test {
 protected:
  void open(const SourceModel& model, int32_t device, const Rules& rules = {}) {
    std::vector<Target> targets(3, target_for("reference"));
    targets[kHost] = target_for("cpu");
    SessionOptions options{.pool = pool_};
    for (const int32_t index : {kA, kB}) {
      const auto& mock = index == kA ? a_ : b_;
      targets[index].device = mock->name();
      targets[index].supports = supports_;
      options.open_devices.push_back(
          std::make_shared<OpenDevice>(OpenDevice{targets[index], mock}));
    }
    session_.emplace(compile_model(model, {targets, optimize_, device, strict_}, rules, {}, {}),
                     options);
    plain_.emplace(compile(model, {}), SessionOptions{});
    loading_ = a_->take_counts();
    b_->take_counts();
  }

  static std::vector<Value> outputs_of(const Session& session, const std::vector<Value>& inputs,
                                       const RunOptions& options = {}) {
    std::vector<Value> outputs(session.signature().outputs.size());
    session.run(inputs, outputs, options);
    return outputs;
  }

  static void expect_near(const Value& actual, const Value& expected) {
    if (expected.is_list()) {
      ASSERT_EQ(actual.as_list().size(), expected.as_list().size());
      for (size_t i = 0; i < expected.as_list().size(); ++i)
        expect_near(actual.as_list()[i], expected.as_list()[i]);
      return;
    }
    ASSERT_EQ(actual.as_tensor().layout, expected.as_tensor().layout);
    const Doubles ours = move_to(actual.as_tensor(), nullptr).to_doubles();
    const Doubles theirs = expected.as_tensor().to_doubles();
    for (size_t i = 0; i < ours.size(); ++i)
      ASSERT_NEAR(ours[i], theirs[i], 1e-4 * (1 + std::abs(theirs[i])));
  }

  // Runs, checks the results against the CPU's, and gives what the run asked of device A.
  Counts check(const std::vector<Value>& inputs, const RunOptions& options = {}) {
    a_->take_counts();
    a_->submissions = 0;
    outputs_ = outputs_of(*session_, inputs, options);
    const Counts counts = a_->take_counts();
    EXPECT_EQ(a_->unfinished + b_->unfinished, 0);
    const std::vector<Value> expected = outputs_of(*plain_, inputs);
    for (size_t i = 0; i < expected.size(); ++i) expect_near(outputs_[i], expected[i]);
    return counts;
  }

  Strings copies() const {
    const auto& [devices, placement] = session_->placement();
    Strings texts;
    for (const Placement::Copy& copy : placement.copies)
      texts.push_back(
          fmt::format("{} {}>{}", copy.value, devices[copy.source], devices[copy.target]));
    return texts;
  }

  Tensor on_a(const Tensor& tensor) const { return copy_to(tensor, a_.get()); }

  const std::shared_ptr<MockDevice> a_ = std::make_shared<MockDevice>("a");
  const std::shared_ptr<MockDevice> b_ = std::make_shared<MockDevice>("b");
  Support supports_ = nullptr;
  bool optimize_ = true;
  bool strict_ = false;
  std::shared_ptr<ThreadPool> pool_;
  std::optional<Session> session_;
  std::optional<Session> plain_;
  std::vector<Value> outputs_;
  Counts loading_;
};

TEST_F(Placed, ARunOnOneDeviceIsOneSubmissionAndOneWait) {
  GraphWriter writer = with_rows();
  writer.branches(4, 2);
  const SourceModel model = writer.model({"sum"});
  open(model, kA);
  EXPECT_EQ(loading_.blocking, 8);  // Each weight, once.
  EXPECT_EQ(copies(), Strings{});
  for (const int64_t rows : {3, 9, 3}) {
    EXPECT_EQ(check({random_rows(rows)}), (Counts{1, 1, 1, 0}));
    EXPECT_EQ(a_->submissions, 1);
  }
  EXPECT_EQ(b_->take_counts(), Counts{});
  open(model, kB, {{"*", kA}});
  EXPECT_EQ(check({random_rows(2)}), (Counts{1, 1, 1, 0}));
}

TEST_F(Placed, TwoProductsIntoASumElsewhereAndBackAreThreeCopies) {
  GraphWriter writer = with_rows();
  for (const unsigned i : {0, 1, 2}) writer.weight(fmt::format("w{}", i), random_rows(kWidth, i));
  writer.node("left", "MatMul", {"x", "w0"});
  writer.node("right", "MatMul", {"x", "w1"});
  writer.node("sum", "Add", {"left", "right"});
  writer.node("y", "MatMul", {"sum", "w2"});
  const SourceModel model = writer.model({"y"});
  open(model, kA, {{"op:Add", kHost}});
  EXPECT_EQ(copies(), (Strings{"left a>cpu", "right a>cpu", "sum cpu>a"}));
  EXPECT_EQ(check({random_rows(3)}), (Counts{2, 3, 2, 0}));
  open(model, kA, {{"sum", kB}});
  EXPECT_EQ(copies(), (Strings{"left a>cpu", "left cpu>b", "right a>cpu", "right cpu>b",
                               "sum b>cpu", "sum cpu>a"}));
  EXPECT_EQ(check({random_rows(3)}), (Counts{2, 3, 2, 0}));
}

TEST_F(Placed, AnInputUsedInTwoPlacesCostsOneCopyWhereverItArrives) {
  GraphWriter writer = with_rows();
  writer.node("here", "Tanh", {"x"});
  writer.node("there", "Exp", {"x"});
  writer.node("there too", "Softmax", {"x"});
  open(writer.model({"here", "there", "there too"}), kHost, {{"there*", kA}});
  const RunOptions keep{.resident = {true, true, true}};
  EXPECT_EQ(check({random_rows(2)}, keep), (Counts{1, 0, 1, 0}));
  EXPECT_EQ(outputs_[0].as_tensor().buffer->space(), nullptr);
  EXPECT_EQ(outputs_[1].as_tensor().buffer->space(), a_.get());
  EXPECT_EQ(check({on_a(random_rows(2))}, keep), (Counts{0, 1, 2, 0}));
  EXPECT_EQ(check({copy_to(random_rows(2), b_.get())}, keep), (Counts{1, 0, 1, 0}));
}

TEST_F(Placed, AStaticValueIsAGlobalOnEachDeviceThatReadsIt) {
  GraphWriter writer = with_rows();
  writer.weight("w", random_rows(kWidth));
  writer.node("bent", "Tanh", {"w"});
  writer.node("twice", "Exp", {"bent"});
  writer.node("here", "MatMul", {"x", "twice"});
  writer.node("there", "MatMul", {"x", "twice"});
  writer.node("there too", "MatMul", {"x", "bent"});
  for (const bool optimize : {false, true}) {
    optimize_ = optimize;
    open(writer.model({"here", "there", "there too"}), kHost, {{"there*", kA}});
    EXPECT_EQ(copies(), Strings{});
    EXPECT_EQ(check({random_rows(2)}), (Counts{1, 2, 1, 0}));
  }
}

TEST_F(Placed, ACacheThatStaysIsNeverCopied) {
  open(decoder_source(), kA);
  Value past = on_a(random_rows(0));
  for (unsigned step = 0; step < 5; ++step) {
    EXPECT_EQ(check({random_rows(1, step), past}, {.resident = {false, true}}),
              (Counts{1, 1, 1, 0}));
    past = outputs_[1];
  }
}

TEST_F(Placed, ALoopCopiesNothingFromTripToTrip) {
  GraphWriter body = loop_body({"total", "same", "first"}, {"go", "next", "same", "first+", "row"});
  body.node("scaled", "Mul", {"same", "outside"});
  body.node("next", "Add", {"total", "scaled"});
  body.node("first+", "Tanh", {"first"});
  body.node("row", "Neg", {"next"});
  GraphWriter writer = with_trips();
  writer.weight("w", random_rows(1));
  writer.node("outside", "Tanh", {"x"});
  writer.loop({"trips", "", "x", "x", "w"}, {"last", "kept", "grown", "rows"}, body, {"outside"});
  open(writer.model({"last", "grown", "rows"}), kHost, {{"loop", kA}});
  EXPECT_EQ(copies(), (Strings{"outside cpu>a", "row a>cpu"}));
  // Up: x, once for both carried values, and the invariant. Down: each row, and two results.
  for (const int trips : {1, 20})
    EXPECT_EQ(check({random_rows(2), integers({}, trips)}), (Counts{2, trips + 2, 2, 0}));
  check({random_rows(2), integers({}, 0)});
}

TEST_F(Placed, ALoopsCounterStaysOnTheHost) {
  GraphWriter body = loop_body({"count", "total"}, {"more", "count+", "next"});
  body.node("count+", "Add", {"count", "one"});
  body.node("more", "Less", {"count+", "trips"});
  body.node("next", "Add", {"total", "x"});
  GraphWriter writer = with_trips();
  writer.weight("one", integers({}, 1));
  writer.weight("zero", integers({}, 0));
  writer.loop({"", "", "zero", "x"}, {"counted", "last"}, body, {"one", "trips", "x"});
  strict_ = true;
  open(writer.model({"last"}), kA);
  EXPECT_EQ(check({random_rows(2), integers({}, 30)}), (Counts{1, 1, 1, 0}));
}

TEST_F(Placed, ABranchThatIsNotTakenCopiesNothing) {
  GraphWriter writer = with_rows();
  writer.input("c", DType::kBool, {});
  SourceNode& branch = writer.node("if", "If", {"c"});
  branch.captures = {"x"};
  for (const std::string name : {"then", "else"}) {
    GraphWriter arm;
    arm.node(name, name == "then" ? "Tanh" : "Exp", {"x"});
    branch.graphs[name + "_branch"] = arm.model({name}).graph;
  }
  writer.node("y", "Neg", {"if"});
  open(writer.model({"y"}), kHost, {{"then", kA}});
  EXPECT_EQ(copies(), Strings{"if a>cpu"});
  const auto flag = [](int64_t value) { return Tensor::from_ints(DType::kBool, {}, {&value, 1}); };
  EXPECT_EQ(check({random_rows(2), flag(0)}), Counts{});
  EXPECT_EQ(check({random_rows(2), flag(1)}), (Counts{1, 1, 2, 0}));
  EXPECT_EQ(check({on_a(random_rows(2)), on_a(flag(1))}).downloads, 2);
}

TEST_F(Placed, AnOutputThatTheHostReadsTooIsDownloadedOnce) {
  GraphWriter writer = with_rows();
  writer.node("there", "Tanh", {"x"});
  writer.node("here", "Neg", {"there"});
  open(writer.model({"there", "here"}), kHost, {{"there", kA}});
  EXPECT_EQ(check({random_rows(2)}).downloads, 1);
  EXPECT_EQ(check({random_rows(3)}, {.resident = {true}}).downloads, 1);
  EXPECT_EQ(outputs_[0].as_tensor().buffer->space(), a_.get());
}

TEST_F(Placed, WhatABranchHandsOnIsNotCopiedAgain) {
  GraphWriter writer = with_rows();
  writer.input("c", DType::kBool, {});
  writer.node("here", "Neg", {"x"});
  SourceNode& branch = writer.node("if", "If", {"c"});
  branch.captures = {"here"};
  for (const std::string name : {"then", "else"}) {
    GraphWriter arm;
    arm.node(name, name == "then" ? "Identity" : "Exp", {"here"});
    branch.graphs[name + "_branch"] = arm.model({name}).graph;
  }
  writer.node("y", "Add", {"if", "here"});
  open(writer.model({"y"}), kHost, {{"y", kA}});
  const auto flag = [](int64_t value) { return Tensor::from_ints(DType::kBool, {}, {&value, 1}); };
  EXPECT_EQ(check({random_rows(2), flag(1)}).uploads, 1);
  EXPECT_EQ(check({random_rows(2, 2), flag(0)}).uploads, 2);
}

TEST_F(Placed, ASequenceHoldsTensorsOfAnyDevice) {
  GraphWriter writer;
  writer.graph->inputs.push_back({"items", {TypeKind::kSequence, false, DType::kFloat32}});
  writer.input("at", DType::kInt64, {});
  writer.node("item", "SequenceAt", {"items", "at"});
  writer.node("bent", "Tanh", {"item"});
  writer.node("longer", "SequenceInsert", {"items", "bent"});
  writer.node("joined", "ConcatFromSequence", {"longer"}).attributes.set("axis", int64_t{0});
  strict_ = true;
  open(writer.model({"longer", "joined"}), kA);
  const Value items =
      Value::List{random_rows(1, 1), on_a(random_rows(2, 2)), copy_to(random_rows(3, 3), b_.get())};
  for (const int64_t at : {0, 1, 2}) {
    EXPECT_EQ(check({items, integers({}, at)}, {.resident = {true}}).uploads, at == 1 ? 0 : 1);
    check({items, on_a(integers({}, at))});
    EXPECT_EQ(outputs_[0].as_list()[1].as_tensor().buffer->space(), nullptr);
  }
}

TEST_F(Placed, ADeferredFunctionReadsWhatADeviceComputed) {
  GraphWriter writer = with_rows();
  writer.input("given", DType::kFloat32, {{1, ""}});
  writer.node("axes", "Cast", {"given"}).attributes.set("to", int64_t{7});
  writer.node("total", "ReduceSum", {"x", "axes"});
  open(writer.model({"total"}), kHost, {{"axes", kA}, {"op:ReduceSum", kA}});
  const auto axis = [](double value) {
    return Tensor::from_doubles(DType::kFloat32, {1}, {&value, 1});
  };
  check({random_rows(3), axis(0)});
  check({random_rows(3), axis(1)});
  for (const double known : {0, 1})
    EXPECT_EQ(check({random_rows(3), axis(known)}), (Counts{2, 2, 2, 0}));
}

TEST_F(Placed, WhatADeviceLacksRunsOnTheHostUnlessThatIsForbidden) {
  supports_ = lacks_softmax;
  open(decoder_source(), kA);
  const PlacementReport report = session_->placement();
  for (const Placement::Node& node : report.placement.nodes)
    EXPECT_EQ(node.device, node.name == "end0" || node.name == "weights" ? kHost : kA) << node.name;
  EXPECT_TRUE(
      fallback_warning(report)->starts_with("a cannot run Softmax (node 'end0' and 1 more)"));
  check({random_rows(2), random_rows(3)});
  strict_ = true;
  EXPECT_ERROR(open(decoder_source(), kA), kDevice, "a cannot run Softmax");
  open(decoder_source(), kA, {{"op:Softmax", kHost}});
}

TEST_F(Placed, FusionNeverLosesSupport) {
  open(decoder_source(), kA);
  for (const char* fusion : {"attention(", "epilogue="})
    EXPECT_NE(session_->program()->text.find(fusion), std::string::npos);
  supports_ = lacks_fusions;
  strict_ = true;
  open(decoder_source(), kA);
  EXPECT_EQ(check({random_rows(2), random_rows(3)}), (Counts{2, 2, 1, 0}));
}

TEST_F(Placed, AnyPlacementGivesTheSameAnswersOnAnyPool) {
  GraphWriter writer = with_rows();
  writer.branches(5, 3);
  std::minstd_rand random(1);
  for (const SourceModel& model : {writer.model({"sum", "layer2.1"}), decoder_source()}) {
    for (int round = 0; round < 24; ++round) {
      Rules rules;
      for (const auto& node : model.graph->nodes)
        rules.push_back({node->name, static_cast<int32_t>(random() % 3)});
      pool_ = awkward_pools()[round % 8];
      open(model, kHost, rules);
      std::vector<Value> inputs(model.graph->inputs.size(), random_rows(2));
      check(inputs);
      inputs[0] = on_a(random_rows(5));
      check(inputs);
    }
  }
}

TEST_F(Placed, AFailedRunLeavesTheQueuesEmptyAndTheSessionUsable) {
  GraphWriter body = loop_body({"total"}, {"go", "next"});
  body.node("next", "Tanh", {"total"});
  GraphWriter writer = with_trips();
  writer.input("row", DType::kInt64, {{1, ""}});
  writer.loop({"trips", "", "x"}, {"last"}, body, {});
  writer.node("pick", "Gather", {"last", "row"});
  open(writer.model({"pick"}), kA);
  const auto inputs = [](int64_t rows, int64_t trips, int64_t row) {
    return std::vector<Value>{random_rows(rows), integers({}, trips), integers({1}, row)};
  };
  const auto recovers = [&] {
    EXPECT_EQ(a_->unfinished, 0);
    check(inputs(2, 3, 1));
  };
  EXPECT_ERROR(outputs_of(*session_, inputs(2, 3, 7)), kInput, "7");
  recovers();
  EXPECT_ERROR(outputs_of(*session_, inputs(1, int64_t{1} << 60, 0), {.timeout_seconds = 0.01}),
               kTimeout, "");
  recovers();
  // Too little for the input, and then enough only for that.
  for (const size_t rows : {50, 150}) {
    a_->capacity = rows * kWidth * sizeof(float);
    EXPECT_ERROR(outputs_of(*session_, inputs(100, 3, 0)), kDevice, "out of memory");
    recovers();
  }
  outputs_.clear();
  session_->trim();
  EXPECT_EQ(a_->bytes_held(), 0);
}

TEST_F(Placed, AnAsynchronousRunEndsWithItsDownloads) {
  open(decoder_source(), kA, {{"scores", kB}});
  const std::vector<Value> inputs{random_rows(2), random_rows(3)};
  std::promise<std::vector<Value>> promise;
  session_->run_async(inputs, {}, [&](std::vector<Value> outputs, const std::optional<Error>&) {
    promise.set_value(std::move(outputs));
  });
  const std::vector<Value> outputs = promise.get_future().get();
  ASSERT_EQ(outputs.size(), 2);
  EXPECT_EQ(outputs[0].as_tensor().buffer->space(), nullptr);
  expect_near(outputs[0], outputs_of(*plain_, inputs)[0]);
}

TEST_F(Placed, AResidentSliceDoesNotPinWhatItWasCutFrom) {
  GraphWriter writer = with_rows();
  writer.weight("from", integers({1}, 1));
  writer.weight("to", integers({1}, 2));
  writer.node("bent", "Tanh", {"x"});
  writer.node("part", "Slice", {"bent", "from", "to"});
  open(writer.model({"part"}), kA);
  EXPECT_EQ(check({random_rows(100)}, {.resident = {true}}), (Counts{1, 0, 1, 0}));
  EXPECT_EQ(outputs_[0].as_tensor().buffer->size(), kWidth * sizeof(float));
}

}  // namespace
}  // namespace oarlock::testing
