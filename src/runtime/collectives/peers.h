// The other processes that a program's devices are in.
#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <span>
#include <string>

#include "runtime/collectives/gloo_module.h"

namespace canter {

// How long to wait for another process: CANTER_TIMEOUT seconds.
std::chrono::milliseconds peer_timeout();

// The host's table, which all processes share. Each throws on failure, and `get` waits up to peer_timeout().
struct SharedTable {
  std::function<void(const std::string& key, std::string_view value)> put;
  std::function<std::string(const std::string& key)> get;
};

class Peers {
 public:
  using Message = gloo_module::Message;

  // Nothing is loaded or listened on until it is needed. `address` is this process's own.
  Peers(int process, std::string address, SharedTable table);
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;
  ~Peers();

  // Waits for each of `processes` to ask for this one, unless it has before. Messages are matched by their order, so
  // only one program may use the connections at a time: the one that holds the result.
  std::unique_lock<std::mutex> connect(std::span<const int> processes);
  // Starts the messages, calls `meanwhile`, and waits for them. Its errors name the process at fault. Several threads
  // may call it at once.
  void exchange(std::span<const Message> messages, const std::function<void()>& meanwhile);
  // Closes every connection for good, which fails the exchanges of this process and of those that wait for it.
  void abandon();

 private:
  void open();

  int process_;
  std::string address_;
  SharedTable table_;
  std::mutex turn_;
  const gloo_module::Functions* gloo_ = nullptr;
  gloo_module::Network* network_ = nullptr;
};

}  // namespace canter
