#include "server/listener/event_loop.h"

#include <poll.h>

#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/signal_set.hpp>
#include <asio/steady_timer.hpp>
#include <utility>

namespace oarlock::server {

struct EventLoop::State {
  void await_signal() {
    signals.async_wait([this](std::error_code error, int signal) {
      if (error) return;
      await_signal();
      on_signal(signal);
    });
  }

  asio::io_context context{1};
  asio::signal_set signals{context};
  std::function<void(int)> on_signal;
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::on_signals(const std::vector<int>& signals, std::function<void(int)> handler) {
  for (const int signal : signals) state_->signals.add(signal);
  state_->on_signal = std::move(handler);
  state_->await_signal();
}

void EventLoop::post(Callback callback) { asio::post(state_->context, std::move(callback)); }
void EventLoop::run() { state_->context.run(); }
void EventLoop::stop() { state_->context.stop(); }

struct Watch::State {
  State(asio::io_context& context, int fd) : descriptor(context, fd) {}

  asio::posix::stream_descriptor descriptor;
  Callback on_readable;
  Callback on_writable;
};

Watch::Watch(EventLoop& loop, int descriptor)
    : state_(std::make_shared<State>(loop.state_->context, descriptor)) {}

Watch::~Watch() { state_->descriptor.release(); }

void Watch::once(short event, Callback callback) {
  using Descriptor = asio::posix::stream_descriptor;
  const auto slot = event == POLLIN ? &State::on_readable : &State::on_writable;
  if (std::exchange((*state_).*slot, std::move(callback))) return;
  state_->descriptor.async_wait(event == POLLIN ? Descriptor::wait_read : Descriptor::wait_write,
                                [weak = std::weak_ptr(state_), slot](std::error_code) {
                                  if (const auto state = weak.lock())
                                    std::exchange((*state).*slot, nullptr)();
                                });
}

struct Timer::State {
  explicit State(asio::io_context& context) : timer(context) {}

  asio::steady_timer timer;
  uint64_t setting = 0;  // A timer that has just expired can no longer be cancelled.
};

Timer::Timer(EventLoop& loop) : state_(std::make_shared<State>(loop.state_->context)) {}
Timer::~Timer() = default;

void Timer::after(double seconds, Callback callback) {
  state_->timer.expires_at(rpc::seconds_from_now(seconds));
  state_->timer.async_wait([weak = std::weak_ptr(state_), setting = ++state_->setting,
                            callback = std::move(callback)](std::error_code) {
    if (const auto state = weak.lock(); state && state->setting == setting) callback();
  });
}

void Timer::cancel() {
  ++state_->setting;
  state_->timer.cancel();
}

}  // namespace oarlock::server
