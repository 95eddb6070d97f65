#include "api/remote_session.h"

#include <filesystem>
#include <mutex>
#include <thread>

#include "api/arguments.h"
#include "api/model.h"
#include "api/remote_weights.h"
#include "api/saved_program.h"
#include "base/mapped_file.h"
#include "base/progress.h"
#include "rpc/upload.h"
#include "runtime/weights/weight_cache.h"

namespace oarlock {
namespace {

// The server stops a run at its timeout, and the client waits this much longer to be told.
constexpr double kGraceSeconds = 2;

// A model as the files that it takes.
struct ModelFiles {
  std::string name = "model";
  Ref<Buffer> contents;
  std::map<std::string, Ref<Buffer>> external_data;
  std::string weights_folder;  // Of a program that was saved with its weights apart.
};

ModelFiles files_of(const RemoteModel& model) {
  if (const auto* contents = std::get_if<Ref<Buffer>>(&model)) return {.contents = *contents};
  if (const auto* program = std::get_if<std::shared_ptr<const Program>>(&model)) {
    OARLOCK_ASSERT((*program)->image);
    check_file_unchanged(**program);
    return {.contents = (*program)->image, .weights_folder = (*program)->weights_folder};
  }
  const auto& path = std::get<std::string>(model);
  ModelFiles files{std::filesystem::path(path).filename(),
                   Buffer::map(std::make_shared<const MappedFile>(path))};
  if (is_saved_program(path)) {
    files.weights_folder = load_program(path, {.verify = false})->weights_folder;
  } else {
    files.external_data = onnx::map_external_data(path);
  }
  return files;
}

void load_saved_weights(WeightCache& cache, const std::string& folder, bool verify) try {
  cache.load(folder, verify);
} catch (const Error& error) {
  throw error.within("this program's weights are kept apart from it");
}

rpc::Patience patience_for(const RunOptions& options) {
  return {.check = [&options] {
    if ((options.cancellation && options.cancellation->is_requested()) ||
        (options.is_interrupted && options.is_interrupted()))
      fail(ErrorKind::kCancelled, "the run was cancelled");
  }};
}

}  // namespace

struct RemoteSession::State : std::enable_shared_from_this<State> {
  struct AsyncRun {
    std::shared_ptr<const Cancellation> cancellation;
    int64_t number = 0;
    std::atomic<bool> is_done = false;
  };

  Value call(std::string function, Value::List arguments = {}) const {
    arguments.insert(arguments.begin(), session);
    return client->call(std::move(function), std::move(arguments), {.check = check});
  }

  Value::List run_arguments(std::span<const Value> inputs, const RunOptions& options) const {
    check_inputs(outline, inputs);
    return {session, Value::List(inputs.begin(), inputs.end()),
            pack(RemoteRun{options.timeout_seconds, options.resident})};
  }

  // A reply has the outputs, and then a warning or None.
  std::vector<Value> outputs_of(Value reply) {
    std::vector<Value> outputs = std::move(reply.mutable_list());
    if (outputs.size() != outline.signature.outputs.size() + 1)
      fail(ErrorKind::kRpc, "the server's reply has the wrong number of outputs");
    if (!outputs.back().is_none()) {
      const std::lock_guard lock(mutex);
      warning = outputs.back().as_string();
    }
    outputs.pop_back();
    return outputs;
  }

  // A Cancellation tells nobody of a request, so a thread looks while there are such runs.
  void watch(std::shared_ptr<AsyncRun> run) {
    const std::lock_guard lock(mutex);
    if (watched.empty()) {
      std::thread([self = shared_from_this()] {
        do {
          std::this_thread::sleep_for(std::chrono::milliseconds(20));
        } while (self->pass_on_cancellations());
      }).detach();
    }
    watched.push_back(std::move(run));
  }

  // Whether any run is left to watch.
  bool pass_on_cancellations() {
    std::vector<int64_t> cancelled;
    std::unique_lock lock(mutex);
    std::erase_if(watched, [&](const std::shared_ptr<AsyncRun>& run) {
      if (run->is_done) return true;
      if (!is_closing && !(run->cancellation && run->cancellation->is_requested())) return false;
      cancelled.push_back(run->number);
      return true;
    });
    const bool has_more = !watched.empty();
    lock.unlock();
    for (const int64_t number : cancelled) client->cancel(number);
    return has_more;
  }

  std::shared_ptr<rpc::Client> client;
  std::function<void()> check;
  bool verify = true;
  Value session;
  Program outline;  // Only the signature.
  int threads = 0;
  std::atomic<bool> is_closing = false;

  ForkSafeMutex mutex;
  std::optional<std::string> warning;
  std::vector<std::shared_ptr<AsyncRun>> watched;
};

RemoteSession::RemoteSession(std::shared_ptr<rpc::Client> client, const RemoteModel& model,
                             const RemoteOptions& options, const WeightCache* weights,
                             std::function<void()> check)
    : state_(std::make_shared<State>()) {
  const rpc::Patience patience{.check = check};
  const ModelFiles files = files_of(model);
  WeightCache saved;
  if (!weights && !files.weights_folder.empty()) {
    load_saved_weights(saved, files.weights_folder, options.verify);
    weights = &saved;
  }
  rpc::Uploader uploader(client, patience);
  uploader.add(files.name, files.contents);
  for (const auto& [location, contents] : files.external_data) uploader.add(location, contents);
  const Value sent =
      weights ? send_weights(client, *weights, WeightUse::kLoad, options.verify, patience)
              : Value();

  const Progress progress(fmt::format("opening {} on the server", files.name));
  const Value reply = client->call(std::string("oarlock.session.open"),
                                   {uploader.folder(), files.name, pack(options), sent}, patience);
  if (reply.as_list().size() != 2) fail(ErrorKind::kRpc, "the server's reply holds no session");
  auto summary = unpack<RemoteSummary>(reply.as_list()[1]);
  state_->client = std::move(client);
  state_->check = std::move(check);
  state_->verify = options.verify;
  state_->session = reply.as_list()[0];
  state_->outline.signature = std::move(summary.signature);
  state_->threads = summary.threads;
  state_->warning = std::move(summary.warning);
}

RemoteSession::~RemoteSession() { state_->is_closing = true; }

const Signature& RemoteSession::signature() const { return state_->outline.signature; }
int RemoteSession::threads() const { return state_->threads; }

PlacementReport RemoteSession::placement() const {
  return unpack<PlacementReport>(state_->call("oarlock.session.placement"));
}

std::optional<std::string> RemoteSession::take_warning() const {
  const std::lock_guard lock(state_->mutex);
  return std::exchange(state_->warning, std::nullopt);
}

void RemoteSession::run(std::span<const Value> inputs, std::span<Value> outputs,
                        const RunOptions& options) const {
  rpc::Patience patience = patience_for(options);
  if (options.timeout_seconds)
    patience.deadline = rpc::seconds_from_now(*options.timeout_seconds + kGraceSeconds);
  std::vector<Value> results = state_->outputs_of(state_->client->call(
      std::string("oarlock.session.run"), state_->run_arguments(inputs, options), patience));
  OARLOCK_ASSERT(results.size() == outputs.size());
  std::ranges::move(results, outputs.begin());
}

void RemoteSession::run_async(std::vector<Value> inputs, const RunOptions& options,
                              Completion done) const {
  const auto run = std::make_shared<State::AsyncRun>();
  run->cancellation = options.cancellation;
  run->number = state_->client->post(
      std::string("oarlock.session.run"), state_->run_arguments(inputs, options),
      [state = state_, run, done = std::move(done)](Value reply, std::optional<Error> error) {
        run->is_done = true;
        std::vector<Value> outputs;
        try {
          if (!error) outputs = state->outputs_of(std::move(reply));
        } catch (...) {
          error = current_error();
        }
        done(std::move(outputs), std::move(error));
      });
  state_->watch(run);
}

Profile RemoteSession::profile(std::span<const Value> inputs, int runs,
                               const RunOptions& options) const {
  Value::List arguments = state_->run_arguments(inputs, options);
  arguments.emplace_back(int64_t{runs});
  return unpack<Profile>(state_->client->call(std::string("oarlock.session.profile"),
                                              std::move(arguments), patience_for(options)));
}

size_t RemoteSession::update_weights(const WeightCache& changes) const {
  const Value sent = send_weights(state_->client, changes, WeightUse::kUpdate, state_->verify,
                                  {.check = state_->check});
  return static_cast<size_t>(state_->call("oarlock.session.update_weights", {sent}).as_int());
}

void RemoteSession::trim() const { state_->call("oarlock.session.trim"); }

MemoryUse RemoteSession::memory_use() const {
  return unpack<MemoryUse>(state_->call("oarlock.session.memory_use"));
}

}  // namespace oarlock
