#include <thread>

#include "tests/c_api/support.h"

namespace oarlock::test {
namespace {

using Types = std::vector<Type>;

class COperator : public ::testing::Test {
 protected:
  void TearDown() override { check(oarlock_register_operator("test", "Op", nullptr)); }

  static void define(const Operator::Kernel& kernel, decltype(Operator::infer) infer = {}) {
    register_operator("test", "Op", {[kernel](const Node&) { return kernel; }, std::move(infer)});
  }

  static std::string graph(const std::string& attributes = {}) {
    return input("x", OARLOCK_FLOAT32, {-1}) + node("test.Op", {"x"}, {"y"}, attributes) +
           node("Neg", {"y"}, {"z"}) + output("z");
  }

  static Floats run(const Session& session, const Floats& x = {1, 2}) {
    return session.run({floats(x)}).at(0).to_vector<float>();
  }

  static Types like_input(const Node&, const Types& inputs) { return {inputs[0]}; }
  static void pass_on(Call& call) { call.set_output(0, call.inputs[0]); }
};

TEST_F(COperator, GetsItsAttributesOnceASession) {
  int created = 0;
  register_operator(
      "test", "Op",
      {[&](const Node& node) -> Operator::Kernel {
         ++created;
         EXPECT_STREQ(node->name, "to_y");
         EXPECT_EQ(node.text("mode"), "fast");
         EXPECT_EQ(node.integer("absent", 7), 7);
         EXPECT_FALSE(node.attribute("absent"));
         EXPECT_FAILURE(node.integer("factor"), MODEL_ERROR,
                        "'factor' must be one int64, but is float32[]");
         const float factor = node.number("factor") * static_cast<float>(node.integer("times"));
         return [factor, bias = node.attribute("bias")](Call& call) {
           float* y = call.allocate_output<float>(0, call.inputs[0].shape());
           call.parallel_for(call.inputs[0].shape()[0], [&](int64_t i) {
             y[i] = call.inputs[0].data<float>()[i] * factor + bias.data<float>()[i % 2];
           });
         };
       },
       like_input});
  const Session session =
      open(graph(attribute("factor", 0.5F) + attribute("times", int64_t{4}) +
                 attribute("mode", "fast") + attribute("bias", Floats{10, 20})));
  EXPECT_STREQ(session.signature().outputs[0]->type, "float32[n]");
  EXPECT_EQ(run(session), (Floats{-12, -24}));
  EXPECT_EQ(run(session, Floats(1001, 1)).back(), -12);
  EXPECT_EQ(created, 1);
}

TEST_F(COperator, GivesSeveralOutputsWhoseSizesDependOnTheData) {
  const auto positives = [](Call& call) {
    EXPECT_FALSE(call.inputs[0]);
    Floats kept = call.inputs[1].to_vector<float>();
    std::erase_if(kept, [](float x) { return x <= 0; });
    call.set_output(0, Value::borrow(kept.data(), {std::ssize(kept)}));
    call.set_output(2, Value::from_strings({std::to_string(kept.size())}, {1}));
  };
  const std::string both = input("x", OARLOCK_FLOAT32, {-1}) +
                           node("test.Op", {"", "x"}, {"y", "", "n"}) + node("Neg", {"y"}, {"z"}) +
                           node("Concat", {"n", "n"}, {"twice"}, attribute("axis", int64_t{0})) +
                           node("StringConcat", {"twice", "twice"}, {"text"}) + output("z") +
                           output("text");
  for (const bool infers : {false, true}) {
    const auto infer = [](const Node&, const Types& inputs) {
      EXPECT_EQ(inputs[0].dtype, OARLOCK_NO_DTYPE);
      return Types{{OARLOCK_FLOAT32, {-1}}, {}, {OARLOCK_STRING, {1}}};
    };
    infers ? define(positives, infer) : define(positives);
    const Session session = open(both);
    const Session::Values outputs = session.run({floats({3, -1, 4})});
    EXPECT_EQ(outputs[0].to_vector<float>(), (Floats{-3, -4}));
    EXPECT_EQ(outputs[1].to_strings(), (Names{"22", "22"}));
    EXPECT_EQ(run(session, {-1}), Floats{});
  }
}

TEST_F(COperator, FailuresNameTheNode) {
  define([](Call&) { throw Error(OARLOCK_INPUT_ERROR, "too cold"); });
  EXPECT_FAILURE(run(open(graph())), INPUT_ERROR, "node 'to_y': test.Op: too cold");
  define([](Call&) {});
  EXPECT_FAILURE(run(open(graph())), MODEL_ERROR,
                 "node 'to_y': test.Op: output 0 ('y') was not set");
  define([](Call& call) { call.allocate_output<float>(1, {}); });
  EXPECT_FAILURE(run(open(graph())), MODEL_ERROR, "there is no output 1");
  define([](Call& call) { call.allocate_output<float>(0, {3}); }, like_input);
  EXPECT_FAILURE(run(open(graph())), MODEL_ERROR, "inferred to be float32[2], but is float32[3]");
  define(pass_on, [](const Node&, const Types&) -> Types { throw std::runtime_error("no idea"); });
  EXPECT_FAILURE(open(graph()), MODEL_ERROR, "node 'to_y' (Op): no idea");
  define(pass_on, [](const Node&, const Types&) { return Types{{OARLOCK_FLOAT32, {-3}}}; });
  EXPECT_FAILURE(open(graph()), MODEL_ERROR, "the size -3 is in no input's shape");
  register_operator("test", "Op", {[](const Node&) -> Operator::Kernel { throw 1; }});
  EXPECT_FAILURE(run(open(graph())), MODEL_ERROR, "test.Op: it threw an unknown exception");

  oarlock_operator silent{sizeof(silent)};
  EXPECT_STATUS(oarlock_register_operator("test", "Op", &silent), INPUT_ERROR, "compute");
  silent.compute = [](auto...) -> oarlock_status { return 42; };
  check(oarlock_register_operator("test", "Op", &silent));
  EXPECT_FAILURE(run(open(graph())), MODEL_ERROR, "it failed with status 42");
}

TEST_F(COperator, LongWorkCanBeStopped) {
  define([](Call& call) {
    while (true) call.check_stop();
  });
  EXPECT_FAILURE(open(graph()).run({floats({1})}, {.timeout_seconds = 0.01}), TIMEOUT, "0.01 s");
}

TEST_F(COperator, ASessionKeepsWhatItWasOpenedWith) {
  auto alive = std::make_shared<int>();
  const std::weak_ptr<int> watch = alive;
  define([alive = std::move(alive)](Call& call) { pass_on(call); });
  std::optional<Session> session = open(graph());
  const Session unrelated = open(scaling_graph());
  TearDown();
  EXPECT_FAILURE(open(graph()), MODEL_ERROR, "oarlock_register_operator");
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads)
      thread = std::jthread([&] { EXPECT_EQ(run(*session), (Floats{-1, -2})); });
  }
  EXPECT_FALSE(watch.expired());
  session.reset();
  EXPECT_TRUE(watch.expired());
}

}  // namespace
}  // namespace oarlock::test
