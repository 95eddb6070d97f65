#include <array>
#include <atomic>
#include <cstring>
#include <thread>

#include "tests/c_api/support.h"

namespace oarlock::test {
namespace {

Floats scale(const Session& session, const Floats& x = {1, 10}) {
  return session.run({floats(x, {std::ssize(x) / 2, 2})}).at(0).to_vector<float>();
}

TEST(CSession, DescribesItself) {
  const Session session = open(scaling_graph());
  const oarlock_signature& signature = session.signature();
  ASSERT_EQ(signature.input_count, 1U);
  const oarlock_info& x = *signature.inputs[0];
  EXPECT_STREQ(x.name, "x");
  EXPECT_STREQ(x.type, "float32[n, 2]");
  EXPECT_EQ(x.kind, OARLOCK_TENSOR);
  EXPECT_EQ(x.dtype, OARLOCK_FLOAT32);
  EXPECT_EQ(Shape(x.shape, x.shape + x.rank), (Shape{-1, 2}));
  EXPECT_STREQ(x.symbols[0], "n");
  ASSERT_EQ(signature.metadata_count, 1U);
  EXPECT_STREQ(signature.metadata_values[0], "the test");
  EXPECT_EQ(session.placement().at("to_y"), "cpu");
  EXPECT_EQ(devices().at(0), "cpu");
  size_t index = 9;
  EXPECT_EQ(oarlock_find_output(&signature, "y", &index), OARLOCK_OK);
  EXPECT_EQ(index, 0U);
  EXPECT_FAILURE(session.run({{"z", Value()}}), INPUT_ERROR, "no input named 'z'; it has: x");
  EXPECT_FAILURE(session.run({{"X", Value()}}), INPUT_ERROR, "did you mean 'x'?");
}

TEST(CSession, BooleansAreReadAsAVector) {
  const bool flags[] = {true, false, true};
  EXPECT_EQ(Value::borrow(flags, {3}).to_vector<bool>(), (std::vector<bool>{true, false, true}));
  EXPECT_FAILURE(floats({1}).to_vector<bool>(), INPUT_ERROR, "its buffer is bool[1]");
}

TEST(CSession, ResultsOutlastItAndTheModelsBytes) {
  const Value y = open(scaling_graph()).run({{"x", floats({1, 2, 3, 4}, {2, 2})}}).at("y");
  EXPECT_EQ(y.shape(), (Shape{2, 2}));
  EXPECT_EQ(Floats(y.data<float>(), y.data<float>() + 4), (Floats{2, 6, 6, 12}));
  EXPECT_FAILURE(y.data<int32_t>(), INPUT_ERROR, "expected int32 on cpu, but got float32");
  EXPECT_EQ(scale(open(scaling_graph()), {}), Floats{});
}

TEST(CSession, ReadsAnyStridesAndAlignment) {
  const Session session = open(scaling_graph());
  const Floats numbers{1, 2, 3, 4};
  std::array<char, 17> storage{};
  std::memcpy(&storage[1], numbers.data(), 16);
  const Shape shape{2, 2};
  const auto run = [&](size_t first, const Shape& strides) {
    const oarlock_tensor x{&storage[1 + 4 * first], OARLOCK_FLOAT32, 2, shape.data(),
                           strides.data()};
    return session.run({Value::borrow(x)}).at(0).to_vector<float>();
  };
  EXPECT_EQ(run(0, {2, 1}), (Floats{2, 6, 6, 12}));
  EXPECT_EQ(run(0, {1, 2}), (Floats{2, 9, 4, 12}));
  EXPECT_EQ(run(3, {-2, -1}), (Floats{8, 9, 4, 3}));
  EXPECT_EQ(run(1, {0, 0}), (Floats{4, 6, 4, 6}));
  EXPECT_FAILURE(run(0, {INT64_MIN, 1}), INPUT_ERROR, "beyond any memory");
}

TEST(CSession, BorrowedMemoryIsReadAtEachRunAndAnyByteIsTrue) {
  const Session session =
      open(input("x", OARLOCK_BOOL, {2}) + output("y") +
           node("Cast", {"x"}, {"y"}, attribute("to", int64_t{OARLOCK_FLOAT32})));
  uint8_t flags[] = {0, 1};
  const int64_t size = 2;
  const oarlock_tensor x{flags, OARLOCK_BOOL, 1, &size, nullptr};
  const Value borrowed = Value::borrow(x);
  flags[0] = 254;
  EXPECT_EQ(session.run({borrowed}).at(0).to_vector<float>(), (Floats{1, 1}));
  Floats y(2);
  session.run_into({x}, {view(y.data(), {2})});
  EXPECT_EQ(y, (Floats{1, 1}));
}

TEST(CSession, WritesAllOfTheCallersBuffersOrNone) {
  const Session session = open(scaling_graph() + node("Neg", {"x"}, {"z"}) + output("z"));
  const Floats x{1, 10};
  Floats y(2);
  Floats z(2);
  const Shape row{1, 2};
  EXPECT_FAILURE(
      session.run_into({view(x.data(), row)}, {view(y.data(), row), view(z.data(), {2})}),
      INPUT_ERROR, "output 'z': it is float32[1, 2], but its buffer is float32[2]");
  oarlock_tensor spread = view(z.data(), row);
  const int64_t strides[] = {4, 2};
  spread.strides = strides;
  EXPECT_FAILURE(session.run_into({view(x.data(), row)}, {view(y.data(), row), spread}),
                 INPUT_ERROR, "without gaps");
  EXPECT_EQ(y, (Floats{0, 0}));
  session.run_into({view(x.data(), row)}, {oarlock_tensor{}, view(z.data(), row)});
  EXPECT_EQ(z, (Floats{-1, -10}));
  session.run_into({view(z.data(), row)}, {view(y.data(), row), view(z.data(), row)});
  EXPECT_EQ(y, (Floats{-2, -30}));
  EXPECT_EQ(z, x);
}

TEST(CSession, TakesAndGivesStringsSequencesAndOptionals) {
  const Session session = open(
      input("words", OARLOCK_STRING, {-1}) + sequence_input("items", OARLOCK_FLOAT32) +
      optional_input("maybe", OARLOCK_FLOAT32, {1}) + weight("w", {7}, {1}) +
      node("StringConcat", {"words", "words"}, {"twice"}) +
      node("SequenceInsert", {"items", "w"}, {"more"}) + node("Identity", {"maybe"}, {"same"}) +
      output("twice") + output("more") + output("same"));
  EXPECT_EQ(session.signature().inputs[1]->kind, OARLOCK_SEQUENCE);
  EXPECT_TRUE(session.signature().inputs[2]->is_optional);
  const std::string with_zero("a\0b", 3);
  Session::Values inputs{Value::from_strings({with_zero, ""}, {2}),
                         Value::from_items({floats({1, 2})})};
  const Session::Values outputs = session.run(inputs);
  EXPECT_EQ(outputs[0].to_strings(), (Names{with_zero + with_zero, ""}));
  EXPECT_EQ(outputs[0].view().data, nullptr);
  ASSERT_EQ(outputs[1].count(), 2U);
  EXPECT_EQ(outputs[1].copy().item(1).to_vector<float>(), Floats{7});
  EXPECT_FAILURE(outputs[1].item(2), INPUT_ERROR, "out of range");
  EXPECT_EQ(outputs[2].kind(), OARLOCK_NONE);
  inputs.push_back(floats({5}));
  EXPECT_EQ(session.run(inputs)[2].to_vector<float>(), Floats{5});
  EXPECT_FAILURE(Value::from_items({inputs[0], inputs[2]}), INPUT_ERROR, "item 1 is of float32");
}

TEST(CSession, CompilesSavesAndLoads) {
  const Folder folder;
  const std::string model = model_of(scaling_graph() + node("Neg", {"y"}, {"inner"}));
  const Program program(model.data(), model.size(),
                        {.shapes = {{"x", {1, -1}}}, .keep = {"inner"}});
  EXPECT_STREQ(program.signature().outputs[1]->type, "float32[1, 2]");
  program.save(folder / "whole.oar");
  program.save(folder / "apart.oar", (folder / "weights").c_str());
  EXPECT_EQ(scale(Session(program)), (Floats{2, 30}));
  EXPECT_EQ(scale(Session(folder / "whole.oar")), (Floats{2, 30}));
  EXPECT_EQ(scale(Session(folder / "apart.oar")), (Floats{2, 30}));
  EXPECT_EQ(Weights(folder / "weights").at("w").to_vector<float>(), (Floats{2, 3}));
  EXPECT_FAILURE(Session(folder / "whole.oar", {.keep = {"y"}}), INPUT_ERROR, "compiled already");
  EXPECT_FAILURE(Session(folder / "absent.onnx"), MODEL_ERROR, "absent.onnx");
  EXPECT_FAILURE(Session(model.data(), model.size() - 1), MODEL_ERROR, "the model");
  EXPECT_FAILURE(open(scaling_graph(), {.device = "abacus"}), DEVICE_ERROR, "no device 'abacus'");
  EXPECT_FAILURE(open(scaling_graph(), {.place = {{"op:Conv", "cpu"}}}), INPUT_ERROR,
                 "matches no node");
}

TEST(CSession, QuantisesWeights) {
  constexpr int64_t kSize = 128;
  Floats w(kSize * kSize, 1);
  w[0] = 0.35F;  // Between two of 16 steps.
  const std::string graph = input("x", OARLOCK_FLOAT32, {1, kSize}) +
                            weight("w", w, {kSize, kSize}) + node("MatMul", {"x", "w"}, {"y"}) +
                            output("y");
  Floats x(kSize);
  x[0] = 1;
  const float y =
      open(graph, {.quantize = "int4"}).run({floats(x, {1, kSize})})[0].data<float>()[0];
  EXPECT_NEAR(y, w[0], 1.0 / 15);
  EXPECT_NE(y, w[0]);
  EXPECT_FAILURE(open(graph, {.quantize = "int3"}), INPUT_ERROR, "'int8' or 'int4'");
}

TEST(CSession, BindsAndUpdatesWeights) {
  const Folder folder;
  Weights weights;
  Floats w{5, 6};
  weights.set("w", Value::borrow(w.data(), {2}));
  weights.set("spare", floats({1}));
  weights.remove("spare");
  w = {0, 0};
  weights.save(folder / "cache");
  EXPECT_EQ(Weights(folder / "cache").names(), Names{"w"});
  EXPECT_FAILURE(weights.at("spare"), INPUT_ERROR, "nothing named 'spare'");

  const Session session = open(scaling_graph(), {.weights = Weights(folder / "cache")});
  EXPECT_EQ(scale(session), (Floats{5, 60}));
  weights.set("w", floats({1, 1, 1}));
  EXPECT_FAILURE(session.update_weights(weights), INPUT_ERROR, "'w'");
  weights.set("w", floats({7, 8}));
  session.update_weights(weights);
  session.trim();
  EXPECT_EQ(scale(session), (Floats{7, 80}));
  EXPECT_EQ(scale(open(scaling_graph(), {.flags = OARLOCK_PARTIAL_WEIGHTS, .weights = Weights()})),
            (Floats{2, 30}));
}

TEST(CSession, ResidentResultsGrowInPlace) {
  const Session session =
      open(input("past", OARLOCK_FLOAT32, {2, -1, 1}) + input("x", OARLOCK_FLOAT32, {2, 1, 1}) +
           node("Concat", {"past", "x"}, {"present"}, attribute("axis", int64_t{1})) +
           output("present"));
  Value cache = floats({}, {2, 0, 1});
  for (const float step : {1.0F, 2.0F, 3.0F})
    cache = session.run({cache, floats({step, -step}, {2, 1, 1})}, {.resident = {"pres*"}}).at(0);
  EXPECT_EQ(cache.to_vector<float>(), (Floats{1, 2, 3, -1, -2, -3}));
  EXPECT_EQ(cache.data<float>()[cache.view().strides[0]], -1);
  EXPECT_FAILURE(session.run({cache}, {.resident = {"y"}}), INPUT_ERROR, "matches no output");
}

TEST(CSession, StopsAndStaysUsable) {
  const Session session = open(counting_graph());
  const Session::Values forever{Value::borrow(&kForever, {})};
  EXPECT_FAILURE(session.run(forever, {.timeout_seconds = 0.01}), TIMEOUT, "0.01 s");
  EXPECT_FAILURE(session.run(forever, {.timeout_seconds = -1}), INPUT_ERROR, "timeout");
  const Cancellation cancellation;
  auto future = session.run_async(forever, {.cancellation = cancellation});
  const std::jthread other([&] { cancellation.request(); });
  EXPECT_FAILURE(session.run(forever, {.cancellation = cancellation}), CANCELLED, "cancelled");
  EXPECT_FAILURE(future.get(), CANCELLED, "cancelled");
  const int64_t three = 3;
  EXPECT_EQ(session.run_async({Value::borrow(&three, {})}).get().at(0).to_vector<float>(),
            Floats{3});
  EXPECT_FAILURE(session.run_async({}), INPUT_ERROR, "'trips' is missing");
}

TEST(CPool, RunsOnTheApplicationsThreads) {
  std::vector<Pool::Task> tasks;
  auto alive = std::make_shared<int>();
  const std::weak_ptr<int> watch = alive;
  std::optional<Session> session =
      open(counting_graph(), {.pool = Pool(2, [&, alive = std::move(alive)](Pool::Task task) {
                                tasks.push_back(std::move(task));
                              })});
  const int64_t three = 3;
  auto answered = session->run_async({Value::borrow(&three, {})});
  ASSERT_EQ(tasks.size(), 1U);
  std::jthread(std::exchange(tasks, {})[0]).join();
  EXPECT_EQ(answered.get().at(0).to_vector<float>(), Floats{3});

  auto dropped = session->run_async({Value::borrow(&three, {})});
  tasks.clear();
  EXPECT_FAILURE(dropped.get(), DEVICE_ERROR, "refused");

  auto orphan = session->run_async({Value::borrow(&kForever, {})});
  session.reset();
  EXPECT_FALSE(watch.expired());
  std::exchange(tasks, {}).at(0)();
  EXPECT_FAILURE(orphan.get(), CANCELLED, "closed");
  EXPECT_TRUE(watch.expired());
}

TEST(CPool, ARunNeedsNoHelp) {
  std::atomic<int> offers = 0;
  const Pool broken(4, [&](const Pool::Task&) {
    ++offers;
    throw std::runtime_error("shut down");
  });
  const Floats y = scale(open(scaling_graph(), {.pool = broken}), Floats(1 << 21, 1));
  EXPECT_EQ(y.back(), 3);
  EXPECT_GT(offers, 0);
}

}  // namespace
}  // namespace oarlock::test
