#include "runtime/model/index.h"

#include "abi/messages.h"
#include "support/error.h"

// Files keep the numbers of all these fields for ever: add to them, and never change one.
// clang-format off
namespace canter {

void fields(auto& io, Is<Range> auto& x) { io(1, x.least); io(2, x.most); }
void fields(auto& io, Is<Symbol> auto& x) { io(1, x.name); io(2, x.range); }

}  // namespace canter
// clang-format on

namespace canter::bundle {

// A place in the data section.
struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;
};

// clang-format off
void fields(auto& io, Is<Extent> auto& x) { io(1, x.offset); io(2, x.size); }
void fields(auto& io, Is<Code> auto& x) { fields(io, x.program); io(2, x.constants); }
void fields(auto& io, Is<Variant> auto& x) {
  io(1, x.target); io(2, x.name); io(3, x.needs); io(4, x.code); io(5, x.probe); io(6, x.systems);
}
void fields(auto& io, Is<Port> auto& x) {
  io(1, x.name); io(2, x.spec); io(3, x.variable); io(4, x.sizes); io(5, x.factors); io(6, x.extents);
}
void fields(auto& io, Is<Requirement> auto& x) { io(1, x.holds); io(2, x.message); io(3, x.values); }
void fields(auto& io, Is<Lengths> auto& x) {
  io(1, x.symbols); io(2, x.bucket); io(3, x.is_first); io(4, x.table); io(5, x.requirements);
}
void fields(auto& io, Is<Entry> auto& x) {
  io(1, x.name); io(2, x.parameters); io(3, x.results); io(4, x.result_aliases); io(5, x.structure); io(6, x.lengths);
}
void fields(auto& io, Is<Variable> auto& x) {
  io(1, x.name); io(2, x.spec); io(3, x.is_mutable); io(4, x.initial); io(5, x.weights_file);
}
void fields(auto& io, Is<Handover> auto& x) { io(1, x.pending_file); io(2, x.weights_file); io(3, x.old_checksum); }
void fields(auto& io, Is<Bundle> auto& x) {
  io(1, x.producer); io(2, x.variables); io(3, x.entries); io(4, x.variants); io(5, x.handover);
}
// clang-format on

namespace {

struct BlobSink {
  Extent put(const Blob& blob) { return {data.place(blob.text()), blob.bytes.size()}; }

  DataLayout& data;
};

struct BlobSource {
  using Reference = Extent;
  Blob get(const Extent& extent) const { return data.part(extent.offset, extent.size); }

  const Blob& data;
};

}  // namespace

std::string write_index(const Bundle& bundle, DataLayout& data) {
  std::string index;
  BlobSink blobs{data};
  messages::Writer writer(index, blobs);
  fields(writer, bundle);
  return index;
}

Bundle read_index(std::string_view index, const Blob& data) try {
  Bundle bundle;
  const BlobSource blobs{data};
  messages::Reader(protozero::pbf_reader(index.data(), index.size()), blobs).read_message(bundle);
  return bundle;
} catch (const protozero::exception& error) {
  fail(ErrorKind::Invalid, "it is not valid protobuf: {}", error.what());
}

}  // namespace canter::bundle
