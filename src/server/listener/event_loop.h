// As much of Asio as the listener needs, kept to one translation unit. For one thread.
//
// A callback is never called once its Watch or Timer has gone, and may destroy that itself.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "rpc/socket.h"

namespace oarlock::server {

using Callback = std::function<void()>;

class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  void on_signals(const std::vector<int>& signals, std::function<void(int signal)> handler);
  void post(Callback callback);
  void run();
  void stop();

 private:
  friend class Watch;
  friend class Timer;
  struct State;
  std::unique_ptr<State> state_;
};

// Of a descriptor that outlives it. It makes that non-blocking.
class Watch {
 public:
  Watch(EventLoop& loop, int descriptor);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  // `event` is POLLIN or POLLOUT. The callback replaces one that is waiting for the same.
  void once(short event, Callback callback);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

class Timer {
 public:
  explicit Timer(EventLoop& loop);
  ~Timer();
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  // Replaces whatever was set before.
  void after(double seconds, Callback callback);
  void cancel();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace oarlock::server
