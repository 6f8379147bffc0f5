// The PJRT C ABI at version 0.104, as far as Canter uses it. Only the layouts are fixed; the names are ours, and calls
// whose arguments have one layout share one struct.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace canter::pjrt {

constexpr int kMinorVersion = 104;

// The function table's entries, in order.
// clang-format off
enum class Slot : uint8_t {
  ErrorDestroy, ErrorMessage, ErrorGetCode, PluginInitialize, PluginAttributes, EventDestroy, EventIsReady,
  EventError, EventAwait, EventOnReady, ClientCreate, ClientDestroy, ClientPlatformName, ClientProcessIndex,
  ClientPlatformVersion, ClientDevices, ClientAddressableDevices, ClientLookupDevice, ClientLookupAddressableDevice,
  ClientAddressableMemories, ClientCompile, ClientDefaultDeviceAssignment, ClientBufferFromHostBuffer, DescriptionId,
  DescriptionProcessIndex, DescriptionAttributes, DescriptionKind, DescriptionDebugString, DescriptionToString,
  DeviceGetDescription, DeviceIsAddressable, DeviceLocalHardwareId, DeviceAddressableMemories, DeviceDefaultMemory,
  DeviceMemoryStats, MemoryId, MemoryKind, MemoryDebugString, MemoryToString, MemoryAddressableByDevices,
  ExecutableDestroy, ExecutableName, ExecutableNumReplicas, ExecutableNumPartitions, ExecutableNumOutputs,
  ExecutableSizeOfGeneratedCodeInBytes, ExecutableGetCostAnalysis, ExecutableOutputMemoryKinds,
  ExecutableOptimizedProgram, ExecutableSerialize, LoadedDestroy, LoadedGetExecutable, LoadedAddressableDevices,
  LoadedDelete, LoadedIsDeleted, LoadedExecute, ExecutableDeserializeAndLoad, LoadedFingerprint, BufferDestroy,
  BufferElementType, BufferDimensions, BufferUnpaddedDimensions, BufferDynamicDimensionIndices, BufferGetMemoryLayout,
  BufferOnDeviceSizeInBytes, BufferDevice, BufferMemory, BufferDelete, BufferIsDeleted, BufferCopyToDevice,
  BufferToHostBuffer, BufferIsOnCpu, BufferReadyEvent, BufferUnsafePointer, BufferIncreaseExternalReferenceCount,
  BufferDecreaseExternalReferenceCount, BufferOpaqueDeviceMemoryDataPointer, CopyToDeviceStreamDestroy,
  CopyToDeviceStreamAddChunk, CopyToDeviceStreamTotalBytes, CopyToDeviceStreamGranuleSize,
  CopyToDeviceStreamCurrentBytes, TopologyCreate, TopologyDestroy, TopologyPlatformName, TopologyPlatformVersion,
  TopologyGetDescriptions, TopologySerialize, TopologyAttributes, Compile, ExecutableOutputElementTypes,
  ExecutableOutputDimensions, BufferCopyToMemory, ClientCreateViewOfDeviceBuffer, ExecutableFingerprint,
  ClientTopology, ExecutableGetCompiledMemoryStats, MemoryKindId, ExecuteContextCreate, ExecuteContextDestroy,
  BufferCopyRawToHost, TransferManagerDestroy, TransferManagerTransferData, ClientCreateBuffersForAsyncHostToDevice,
  TransferManagerRetrieveBuffer, TransferManagerDevice, TransferManagerBufferCount, TransferManagerBufferSize,
  TransferManagerSetBufferError, TransferManagerAddMetadata, ClientDmaMap, ClientDmaUnmap,
  ClientCreateUninitializedBuffer, ClientUpdateGlobalProcessInfo, TopologyDeserialize, ClientCreateAliasBuffer,
  ClientFulfillAliasBuffer, LoadedGetDeviceAssignment, ClientCreateErrorBuffer, TransferManagerTransferLiteral,
  BufferCopyRawToHostFuture, DevicePoisonExecution, DeviceCreateAsyncTrackingEvent, AsyncTrackingEventDestroy,
  ExecutableGetCompileOptions, BufferDonateWithControlDependency, EventCreate, EventSet, DeviceGetAttributes,
  ClientLoad, LoadedAddressableDeviceLogicalIds, BufferBitcast, ErrorForEachPayload, TopologyFingerprint,
  ExecutableParameterMemoryKinds,
  Count,
};
// clang-format on

// The objects behind the ABI's opaque pointers.
struct Failure;
struct Event;
struct Client;
struct Device;
struct Memory;
struct Buffer;
struct ExecutableHandle;

// How every argument struct starts.
struct Header {
  size_t struct_size;
  void* extension;
};

struct Extension {
  size_t struct_size;
  int type;
  const Extension* next;
};

struct Api {
  size_t struct_size;
  const Extension* extensions;
  Header version_header;
  int major_version;
  int minor_version;
  void* slots[static_cast<size_t>(Slot::Count)];
};

template <typename T>
struct List {
  const T* data = nullptr;
  size_t size = 0;

  const T* begin() const { return data; }
  const T* end() const { return data + size; }
};

// Points at a container that outlives the call.
template <typename Container>
auto list_of(const Container& items) {
  return List<typename Container::value_type>{items.data(), items.size()};
}

using Text = List<char>;
inline std::string_view view(Text text) { return {text.data, text.size}; }

// A list whose size comes first.
template <typename T>
struct CountedList {
  size_t size = 0;
  const T* data = nullptr;
};

// A list that the caller frees, when it has read it, by calling `release(owner)`.
template <typename T>
struct OwnedList {
  List<T> items;
  void* owner = nullptr;
  void (*release)(void* owner) = [](void* /*owner*/) {};
};

struct NamedValue {
  enum class Kind : int { Text, Integer, Integers, Real, Flag };
  Header header = {sizeof(NamedValue), nullptr};
  Text name;
  Kind kind = Kind::Integer;
  union {
    const char* text;
    int64_t integer;
    const int64_t* integers;
    float real;
  };
  size_t size = 1;
};

// A call on one object with no other argument.
template <typename Object>
struct Call : Header {
  Object* object;
};

// A call that asks one object for one thing.
template <typename Object, typename Answer>
struct Query : Call<Object> {
  Answer answer;
};

// A call with one more argument, and an answer.
template <typename Object, typename Argument, typename Answer>
struct Request : Call<Object> {
  Argument argument;
  Answer answer;
};

struct PluginAttributesArgs : Header {
  List<NamedValue> attributes;
};

struct OnReadyArgs : Call<Event> {
  void (*callback)(Failure* failure, void* context);
  void* context;
};

using MakeFailure = Failure* (*)(int code, const char* message, size_t size);

struct GetArgs : Header {
  Text key;
  int timeout_ms;
  const MakeFailure* make_failure;
  void* context;
  char* value;
  size_t size;
  void (*release)(char* value);
};

struct PutArgs : Header {
  Text key;
  Text value;
  const MakeFailure* make_failure;
  void* context;
};

struct ClientCreateArgs : Header {
  List<NamedValue> options;
  struct {  // Garbage, unless there is the option "num_nodes".
    Failure* (*get)(GetArgs* args);
    void* get_context;
    Failure* (*put)(PutArgs* args);
    void* put_context;
  } store;
  Client* client;
};

struct DefaultAssignmentArgs : Call<Client> {
  int replicas;
  int partitions;
  size_t size;
  int* devices;
};

struct MemoryStatsArgs : Call<Device> {
  struct Optional {
    int64_t value;
    bool is_set;
  };
  int64_t bytes_in_use;
  Optional peak_bytes_in_use, allocations, largest_allocation, bytes_limit, bytes_reserved, peak_bytes_reserved,
      reservable_limit, largest_free_block, pool_bytes, peak_pool_bytes;
};

// The tiled kind, which is the only one that hosts send.
struct MemoryLayout {
  Header header;
  Header tiled_header;
  List<int64_t> minor_to_major;
  const int64_t* tile_sizes;
  const size_t* tile_ranks;
  size_t tiles;
  int kind;  // 0 for tiled.
};

struct FromHostArgs : Call<Client> {
  const void* data;
  int type;
  List<int64_t> shape;
  List<int64_t> byte_strides;
  int semantics;
  Device* device;
  Memory* memory;
  const MemoryLayout* layout;
  Event* done;
  Buffer* buffer;
};

struct UninitializedBufferArgs : Call<Client> {
  List<int64_t> shape;
  int type;
  const MemoryLayout* layout;
  Device* device;
  Memory* memory;
  Buffer* buffer;
};

struct ToHostArgs : Call<Buffer> {
  const MemoryLayout* layout;
  void* destination;  // Null to ask for the size.
  size_t size;
  Event* done;
};

struct ProgramText : Header {
  char* code;
  size_t size;
  Text format;
};

struct CompileArgs : Call<Client> {
  const ProgramText* program;
  Text options;
  ExecutableHandle* executable;
};

struct LogicalId {
  int replica;
  int partition;
};

struct ExecuteOptions : Header {
  void* send_and_receive_callbacks[4];
  int launch_id;
  List<int64_t> kept_arguments;  // Those that must not be donated.
};

struct ExecuteArgs : Call<ExecutableHandle> {
  const ExecuteOptions* options;
  Buffer* const* const* arguments;  // For each device.
  size_t device_count;
  size_t argument_count;
  Buffer** const* results;
  Event** done;
  Device* device;  // If not null, a program for one device runs there, whatever it was compiled for.
};

struct CompiledMemoryArgs : Call<ExecutableHandle> {
  struct Sizes {
    int64_t code, arguments, results, aliased, temporaries;
  };
  Sizes device, host;
  int64_t peak;
  int64_t total;
};

struct ResultShapesArgs : Call<ExecutableHandle> {
  size_t count;
  const int64_t* sizes;  // Every result's, one after another.
  const size_t* ranks;
};

struct TextsArgs : Call<ExecutableHandle> {
  size_t count;
  const char* const* texts;
  const size_t* sizes;
};

}  // namespace canter::pjrt
