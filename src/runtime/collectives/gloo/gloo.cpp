// Messages between processes, over Gloo's TCP transport. Each pair connects when it first has a program in common.
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include <algorithm>
#include <list>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "runtime/collectives/gloo_module.h"

namespace canter::gloo_module {
namespace {

using Buffer = gloo::transport::UnboundBuffer;

class PairStore : public gloo::rendezvous::Store {
 public:
  PairStore(gloo_module::Store store, std::string prefix) : store_(store), prefix_(std::move(prefix)) {}

  void set(const std::string& key, const std::vector<char>& value) override {
    if (!store_.put(store_.context, (prefix_ + key).c_str(), value.data(), value.size())) {
      throw std::runtime_error("the coordinator cannot be reached");
    }
  }

  std::vector<char> get(const std::string& key) override {
    std::vector<char> value;
    const auto keep = [](void* to, const char* bytes, size_t size) {
      static_cast<std::vector<char>*>(to)->assign(bytes, bytes + size);
    };
    if (!store_.get(store_.context, (prefix_ + key).c_str(), {&value, keep})) {
      throw std::runtime_error("it did not start the same program in time");
    }
    return value;
  }

  void wait(const std::vector<std::string>& /*keys*/) override {}  // get() waits.

 private:
  gloo_module::Store store_;
  std::string prefix_;
};

// `describe` is asked only after a failure.
void guarded(Receiver error, const auto& describe, const auto& work) noexcept {
  try {
    work();
  } catch (const std::exception& cause) {
    const std::string message = describe() + ": " + cause.what();
    error.receive(error.context, message.data(), message.size());
  }
}

}  // namespace

struct Network {
  // Keeps an exchange's buffers where abandon() can reach them.
  class Pending {
   public:
    explicit Pending(Network& network) : network_(network) {
      const std::lock_guard lock(network.mutex);
      buffers_ = network.pending.emplace(network.pending.end());
    }
    Pending(const Pending&) = delete;
    Pending& operator=(const Pending&) = delete;
    ~Pending() {
      std::vector<std::unique_ptr<Buffer>> last;
      const std::lock_guard lock(network_.mutex);
      last = std::move(*buffers_);
      network_.pending.erase(buffers_);
    }

    void start(const Message& message) {
      std::unique_lock lock(network_.mutex);
      network_.check();
      Buffer& buffer =
          *buffers_->emplace_back(network_.pairs.at(message.process)->createUnboundBuffer(message.data, message.size));
      lock.unlock();
      const int rank = message.process > network_.process ? 1 : 0;
      message.is_sent ? buffer.send(rank, message.tag) : buffer.recv(rank, message.tag);
    }

    void finish(size_t index, const Message& message) {
      Buffer& buffer = *(*buffers_)[index];
      if (!(message.is_sent ? buffer.waitSend() : buffer.waitRecv())) throw std::runtime_error("this process gave up");
    }

   private:
    Network& network_;
    std::list<std::vector<std::unique_ptr<Buffer>>>::iterator buffers_;
  };

  void check() const {
    if (is_abandoned) throw std::runtime_error("an earlier error closed the connections; restart the processes");
  }

  void connect(int other) {
    std::unique_lock lock(mutex);
    check();
    if (pairs.contains(other)) return;
    lock.unlock();
    const auto [first, second] = std::minmax(process, other);
    PairStore addresses(store, "gloo/" + std::to_string(first) + "/" + std::to_string(second) + "/");
    const auto pair = std::make_shared<gloo::rendezvous::Context>(process == first ? 0 : 1, 2);
    pair->setTimeout(timeout);
    pair->connectFullMesh(addresses, device);
    lock.lock();
    pairs.emplace(other, pair);
  }

  void abandon() {
    const std::lock_guard lock(mutex);
    if (std::exchange(is_abandoned, true)) return;
    for (const auto& [other, pair] : pairs) pair->closeConnections();
    for (const auto& buffers : pending) {
      for (const auto& buffer : buffers) {
        buffer->abortWaitSend();
        buffer->abortWaitRecv();
      }
    }
  }

  int process;
  std::chrono::milliseconds timeout;
  Store store;
  std::shared_ptr<gloo::transport::Device> device;

  std::mutex mutex;
  std::map<int, std::shared_ptr<gloo::Context>> pairs;
  std::list<std::vector<std::unique_ptr<Buffer>>> pending;
  bool is_abandoned = false;
};

namespace {

Network* open(const char* address, int process, int64_t timeout_ms, Store store, Receiver error) {
  Network* network = nullptr;
  guarded(
      error, [&] { return std::string("cannot listen on ") + address; },
      [&] {
        gloo::transport::tcp::attr place;
        place.hostname = address;
        network = new Network{process, std::chrono::milliseconds(timeout_ms), store,
                              gloo::transport::tcp::CreateDevice(place)};
      });
  return network;
}

void connect(Network* network, int process, Receiver error) {
  guarded(
      error, [&] { return "cannot connect to process " + std::to_string(process); },
      [&] { network->connect(process); });
}

void exchange(Network* network, const Message* messages, size_t count, void (*meanwhile)(void*), void* context,
              Receiver error) {
  size_t at = 0;
  guarded(
      error, [&] { return "lost process " + std::to_string(messages[at].process); },
      [&] {
        Network::Pending pending(*network);
        for (at = 0; at < count; ++at) pending.start(messages[at]);
        meanwhile(context);
        for (at = 0; at < count; ++at) pending.finish(at, messages[at]);
      });
}

void abandon(Network* network) {
  const auto ignore = [](void* /*context*/, const char* /*message*/, size_t /*size*/) {};
  guarded({nullptr, ignore}, [] { return std::string(); }, [&] { network->abandon(); });
}

}  // namespace
}  // namespace canter::gloo_module

extern "C" __attribute__((visibility("default"))) const canter::gloo_module::Functions* canter_gloo_functions() {
  using namespace canter::gloo_module;
  static const Functions functions = {canter::gloo_module::open, [](Network* network) { delete network; },
                                      canter::gloo_module::connect, exchange, abandon};
  return &functions;
}
