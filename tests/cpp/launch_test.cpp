// Devices that run together. ./dev test-threads runs this and runtime_test under ThreadSanitizer.
#include "runtime/collectives/launch.h"

#include <thread>

#include "support/thread_pool.h"
#include "testing/errors.h"

namespace canter {
namespace {

Launch launch_of(int devices) { return {std::vector<int>(devices), 0, nullptr}; }

// What every device has, in order.
Ints gather(Launch& launch, int device, const Ints& own) {
  Ints sent = own;
  Ints all(own.size() * launch.device_count());
  const size_t bytes = own.size() * sizeof own[0];
  std::vector<Launch::Transfer> sends;
  std::vector<Launch::Transfer> receives;
  for (int other = 0; other < launch.device_count(); ++other) {
    sends.push_back({other, reinterpret_cast<std::byte*>(sent.data()), bytes});
    receives.push_back({other, reinterpret_cast<std::byte*>(all.data()) + other * bytes, bytes});
  }
  launch.exchange(device, sends, receives);
  return all;
}

void gather_repeatedly(int devices) {
  Launch launch = launch_of(devices);
  launch.run([&](int device) {
    for (int64_t round = 0; round < 20; ++round) {
      Ints own(round % 2 == 0 ? 1 : 40000);
      parallel_for(std::ssize(own), 100, [&](int64_t begin, int64_t end) {
        std::fill(own.begin() + begin, own.begin() + end, round + device);
      });
      const Ints all = gather(launch, device, own);
      for (int other = 0; other < devices; ++other) EXPECT_EQ(all[(other + 1) * own.size() - 1], round + other);
    }
  });
}

TEST(Launch, DevicesExchangeWhateverTheirNumber) {
  for (const int devices : {1, 2, 3, 12}) gather_repeatedly(devices);
}

TEST(Launch, LaunchesRunAtOnce) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < 3; ++i) threads.emplace_back(gather_repeatedly, 2 + i);
}

TEST(Launch, TheFirstErrorReleasesTheOthers) {
  for (int last = 0; last < 30; ++last) {
    Launch launch = launch_of(4);
    EXPECT_TRUE(fails_with(ErrorKind::Exhausted, "device 2 gives up", [&] {
      launch.run([&](int device) {
        for (int round = 0;; ++round) {
          if (device == 2 && round == last) fail(ErrorKind::Exhausted, "device 2 gives up");
          gather(launch, device, Ints(1000));
        }
      });
    }));
  }
}

TEST(Launch, DevicesAtDifferentCollectivesAreTold) {
  Launch absent = launch_of(3);
  EXPECT_TRUE(fails_with(ErrorKind::Invalid, "would wait for ever for device 1", [&] {
    absent.run([&](int device) {
      if (device != 1) gather(absent, device, {0});
    });
  }));
  Launch uneven = launch_of(2);
  EXPECT_TRUE(fails_with(ErrorKind::Invalid, "they are at different collectives",
                         [&] { uneven.run([&](int device) { gather(uneven, device, Ints(1 + device)); }); }));
}

TEST(Launch, QueuesKeepTheirOrder) {
  Launch launch = launch_of(2);
  launch.run([&](int device) {
    for (int i = 0; i < 100; ++i) {
      std::byte value[] = {static_cast<std::byte>(device == 0 ? i : 255)};
      device == 0 ? launch.enqueue({7, 0, 1}, value) : launch.dequeue({7, 0, 1}, value);
      EXPECT_EQ(value[0], static_cast<std::byte>(i));
    }
  });
}

}  // namespace
}  // namespace canter
