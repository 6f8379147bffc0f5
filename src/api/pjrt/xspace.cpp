#include "api/pjrt/xspace.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <nlohmann/json.hpp>
#include <protozero/pbf_writer.hpp>

namespace canter::pjrt {
namespace {

using protozero::pbf_writer;

// The fields of xplane.proto's messages.
enum SpaceField : uint8_t { kPlane = 1 };
enum PlaneField : uint8_t { kPlaneName = 2, kLine, kEventMetadata, kStatMetadata };
enum LineField : uint8_t { kLineId = 1, kLineName, kTimestampNs, kEvent };
enum EventField : uint8_t { kEventId = 1, kOffsetPs, kDurationPs, kStat };
enum StatField : uint8_t { kStatId = 1, kInteger = 4, kReference = 7 };
enum MetadataField : uint8_t { kMetadataId = 1, kMetadataName };
enum MapField : uint8_t { kKey = 1, kValue };

// The ids of stat metadata. A text that many events share is the name of a further one, to which they refer.
enum StatId : uint8_t { kSource = 1, kFlops, kBytesAccessed, kFirstText };

constexpr int64_t kPicosecondsPerNanosecond = 1000;

void add_metadata(pbf_writer& plane, PlaneField map, int64_t id, const std::string& name) {
  pbf_writer entry(plane, map);
  entry.add_int64(kKey, id);
  pbf_writer metadata(entry, kValue);
  metadata.add_int64(kMetadataId, id);
  metadata.add_string(kMetadataName, name);
}

void add_stat(pbf_writer& event, StatId id, StatField kind, int64_t value) {
  pbf_writer stat(event, kStat);
  stat.add_int64(kStatId, id);
  stat.add_int64(kind, value);
}

// Protobuf refuses a whole message for one string that is not UTF-8, as a file's name may be.
std::string valid_utf8(const std::string& text) {
  using Json = nlohmann::json;
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

// The ids of a label's name, as event metadata, and of its source, as stat metadata.
struct LabelIds {
  int64_t name;
  int64_t source;
};

std::vector<LabelIds> add_labels(pbf_writer& plane, const std::vector<Trace::Label>& labels) {
  std::map<std::string, int64_t> names;
  std::map<std::string, int64_t> sources;
  const auto intern = [&](std::map<std::string, int64_t>& known, PlaneField map, const std::string& text) {
    const auto [entry, is_new] = known.try_emplace(text, kFirstText + std::ssize(known));
    if (is_new) add_metadata(plane, map, entry->second, valid_utf8(text));
    return entry->second;
  };
  std::vector<LabelIds> ids;
  for (const auto& [name, source] : labels) {
    ids.push_back({intern(names, kEventMetadata, name), intern(sources, kStatMetadata, source)});
  }
  return ids;
}

// What to add to a time on the monotonic clock to get one since 1970, in nanoseconds.
int64_t epoch_offset() {
  using namespace std::chrono;
  return nanoseconds(system_clock::now().time_since_epoch() - steady_clock::now().time_since_epoch()).count();
}

}  // namespace

std::string to_xspace(const Trace& trace) {
  std::string bytes;
  if (trace.events.empty()) return bytes;
  std::map<int, std::vector<const Trace::Event*>> threads;
  for (const Trace::Event& event : trace.events) threads[event.thread].push_back(&event);

  pbf_writer space(bytes);
  pbf_writer plane(space, kPlane);
  plane.add_string(kPlaneName, "/host:CPU");  // The profiler merges it with its own plane of this name.
  add_metadata(plane, kStatMetadata, kSource, "source");
  add_metadata(plane, kStatMetadata, kFlops, "flop_count");  // The profiler hides a stat called "flops".
  add_metadata(plane, kStatMetadata, kBytesAccessed, "bytes_accessed");
  const std::vector<LabelIds> ids = add_labels(plane, trace.labels);
  const int64_t origin = std::ranges::min(trace.events, {}, &Trace::Event::start).start;
  const int64_t origin_since_epoch = origin + epoch_offset();
  for (const auto& [thread, events] : threads) {
    pbf_writer line(plane, kLine);
    line.add_int64(kLineId, thread);
    line.add_string(kLineName, fmt::format("canter/{}", thread));
    line.add_int64(kTimestampNs, origin_since_epoch);
    for (const Trace::Event* step : events) {
      pbf_writer event(line, kEvent);
      event.add_int64(kEventId, ids[step->label].name);
      event.add_int64(kOffsetPs, (step->start - origin) * kPicosecondsPerNanosecond);
      event.add_int64(kDurationPs, (step->end - step->start) * kPicosecondsPerNanosecond);
      add_stat(event, kSource, kReference, ids[step->label].source);
      add_stat(event, kFlops, kInteger, step->flops);
      add_stat(event, kBytesAccessed, kInteger, step->bytes);
    }
  }
  plane.commit();
  return bytes;
}

}  // namespace canter::pjrt
