#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>

#include "base/check.hpp"
#include "drivers/cuda/library.hpp"

namespace treadle::drivers::cuda {
namespace {

/// Makes a context current for a scope, and leaves the thread as it found it.
class Current {
 public:
  explicit Current(CUcontext context) { api().cuCtxPushCurrent(context); }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    CUcontext popped = nullptr;
    api().cuCtxPopCurrent(&popped);
  }
};

/// Owns an object of a context.
template <class Handle>
class Owned {
 public:
  Owned(CUcontext context, CUresult (*destroy)(Handle)) : context_(context), destroy_(destroy) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    const Current current(context_);
    if (handle) destroy_(handle);
  }

  Handle handle{};

 private:
  CUcontext context_;
  CUresult (*destroy_)(Handle);
};

struct CudaBuffer final : Buffer, Owned<CUdeviceptr> {
  using Owned::Owned;
};

CUdeviceptr address(Buffer* buffer, int64_t offset) {
  return static_cast<CudaBuffer*>(buffer)->handle + offset;
}

struct CudaPipeline final : Pipeline, Owned<CUmodule> {
  using Owned::Owned;
  CUfunction function = nullptr;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  bool starts_early = false;
};

struct CudaGraph final : Recording, Owned<CUgraphExec> {
  using Owned::Owned;
};

struct Stream : Owned<CUstream> {
  explicit Stream(CUcontext context) : Owned(context, api().cuStreamDestroy) {
    const Current current(context);
    verify(api().cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING), "creating a stream");
  }
};

struct Event : Owned<CUevent> {
  Event(CUcontext context, unsigned flags) : Owned(context, api().cuEventDestroy) {
    verify(api().cuEventCreate(&handle, flags), "creating an event");
  }
};

/// Host memory that the device can copy to and from directly.
struct Pinned : Owned<void*> {
  Pinned(CUcontext context, int64_t bytes) : Owned(context, api().cuMemFreeHost), size(bytes) {
    verify(api().cuMemHostAlloc(&handle, bytes, 0), "allocating pinned memory");
  }
  std::byte* data() const { return static_cast<std::byte*>(handle); }
  int64_t size;
};

struct CudaWork final : Work, Event {
  using Event::Event;

  bool done() override {
    const CUresult state = api().cuEventQuery(handle);
    if (state != CUDA_ERROR_NOT_READY) verify(state, "running");
    if (state == CUDA_SUCCESS && !host.empty()) std::memcpy(host.data(), staging->data(), host.size());
    return state == CUDA_SUCCESS;
  }

  std::shared_ptr<Pinned> staging;
  std::span<std::byte> host;
};

/// The device's primary context, which other CUDA libraries in the process share.
struct Context {
  explicit Context(CUdevice of) : device(of) {
    verify(api().cuDevicePrimaryCtxRetain(&handle, of), "opening the device");
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { api().cuDevicePrimaryCtxRelease(device); }

  CUdevice device;
  CUcontext handle = nullptr;
};

CUtensorMap encode(const plan::TensorMap<int64_t>& map, const Binding& binding) {
  const std::vector<cuuint64_t> extents(map.extents.begin(), map.extents.end());
  const std::vector<cuuint64_t> strides(map.strides.begin(), map.strides.end());
  const std::array<cuuint32_t, 5> box{64, static_cast<cuuint32_t>(map.lines), 1, 1, 1};
  const std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  CUtensorMap encoded{};
  verify(
      api().cuTensorMapEncodeTiled(
          &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, static_cast<cuuint32_t>(extents.size()),
          std::bit_cast<void*>(address(binding.buffer, binding.offset + map.offset)), extents.data(),
          strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describing a tensor");
  return encoded;
}

/// With `overlap`, a kernel that can start early does.
void launch(const Dispatch& dispatch, CUstream stream, bool overlap) {
  const auto& pipeline = *static_cast<CudaPipeline*>(dispatch.pipeline);
  std::vector<CUdeviceptr> pointers;
  pointers.reserve(dispatch.bindings.size());
  std::vector<std::uint32_t> words = dispatch.parameters;
  std::vector<CUtensorMap> maps;
  maps.reserve(dispatch.maps.size());
  std::vector<void*> arguments;
  for (const Binding& binding : dispatch.bindings)
    arguments.push_back(&pointers.emplace_back(address(binding.buffer, binding.offset)));
  for (std::uint32_t& word : words) arguments.push_back(&word);
  for (const auto& map : dispatch.maps)
    arguments.push_back(&maps.emplace_back(encode(map, dispatch.bindings[map.binding])));

  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attribute.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{dispatch.grid[0],
                              dispatch.grid[1],
                              1,
                              pipeline.threads,
                              1,
                              1,
                              pipeline.shared_bytes,
                              stream,
                              &attribute,
                              overlap && pipeline.starts_early ? 1U : 0U};
  verify(api().cuLaunchKernelEx(&config, pipeline.function, arguments.data(), nullptr), "launching a kernel");
}

void launch(const Batch& batch, CUstream stream) {
  for (const Dispatch& dispatch : batch.dispatches) launch(dispatch, stream, true);
  if (batch.recording != nullptr)
    verify(api().cuGraphLaunch(static_cast<CudaGraph*>(batch.recording)->handle, stream), "running");
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(CUdevice device)
      : primary_(device),
        context_(primary_.handle),

        stream_(context_),
        everything_(context_, nullptr) {}

  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    const Current current(context_);
    auto buffer = std::make_unique<CudaBuffer>(context_, api().cuMemFree);
    verify(api().cuMemAlloc(&buffer->handle, bytes), format("allocating {} bytes", bytes));
    return buffer;
  }

  std::unique_ptr<Pipeline> compile(const plan::Kernel& kernel, std::string& cached) override {
    const Current current(context_);
    if (cached.empty()) cached = assemble(kernel);
    auto pipeline = std::make_unique<CudaPipeline>(context_, api().cuModuleUnload);
    pipeline->starts_early = kernel.starts_early;
    pipeline->threads = kernel.threads;
    pipeline->shared_bytes = kernel.shared_bytes;
    verify(api().cuModuleLoadData(&pipeline->handle, cached.data()), "loading a kernel");
    verify(api().cuModuleGetFunction(&pipeline->function, pipeline->handle, "main"), "loading a kernel");
    verify(api().cuFuncSetAttribute(pipeline->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    kernel.shared_bytes),
           "loading a kernel");
    return pipeline;
  }

  std::unique_ptr<Recording> record(std::span<const Dispatch> dispatches) override {
    return capture([&](CUstream stream) { launch(Batch{dispatches}, stream); });
  }

  Buffer* address_space() override { return &everything_; }
  std::uintptr_t address_of(Buffer* buffer) override { return address(buffer, 0); }

  void wait_for_others() override {
    const Current current(context_);
    // Waiting for a context spoils any recording that is being made in it.
    const std::scoped_lock lock(capture_);
    verify(api().cuCtxSynchronize(), "waiting for other libraries");
  }

  void start_on(void* foreign, const Batch& batch, Transfers downloads) override {
    const Current current(context_);
    auto* stream = static_cast<CUstream>(foreign);
    launch(batch, stream);
    for (const Transfer& transfer : downloads) {
      verify(api().cuMemcpyDtoHAsync(transfer.host.data(), address(transfer.buffer, transfer.offset),
                                     transfer.host.size(), stream),
             "downloading");
    }
    if (!downloads.empty()) verify(api().cuStreamSynchronize(stream), "running");
  }

 private:
  std::string assemble(const plan::Kernel& kernel) const {
    std::array<char, 2048> log{};
    std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    std::array<void*, 2> values{log.data(), std::bit_cast<void*>(log.size() - 1)};
    Owned<CUlinkState> link(context_, api().cuLinkDestroy);
    verify(api().cuLinkCreate(options.size(), options.data(), values.data(), &link.handle),
           "compiling a kernel");
    std::string code = kernel.code;
    const CUresult added = api().cuLinkAddData(link.handle, CU_JIT_INPUT_PTX, code.data(), code.size() + 1,
                                               "kernel", 0, nullptr, nullptr);
    verify(added, format("compiling {}: {}", kernel.name, log.data()));
    void* image = nullptr;
    std::size_t size = 0;
    verify(api().cuLinkComplete(link.handle, &image, &size), "compiling a kernel");
    return {static_cast<const char*>(image), size};
  }

  std::unique_ptr<CudaGraph> capture(const std::function<void(CUstream)>& body) const {
    const Current current(context_);
    const std::scoped_lock lock(capture_);
    const Stream stream(context_);
    Owned<CUgraph> graph(context_, api().cuGraphDestroy);
    verify(api().cuStreamBeginCapture(stream.handle, CU_STREAM_CAPTURE_MODE_RELAXED), "recording");
    try {
      body(stream.handle);
    } catch (...) {
      api().cuStreamEndCapture(stream.handle, &graph.handle);
      throw;
    }
    verify(api().cuStreamEndCapture(stream.handle, &graph.handle), "recording");
    auto executable = std::make_unique<CudaGraph>(context_, api().cuGraphExecDestroy);
    verify(api().cuGraphInstantiate(&executable->handle, graph.handle, 0), "recording");
    return executable;
  }

  void reserve(std::unique_ptr<Pinned>& staging, Transfers transfers) const {
    const int64_t bytes = staged(transfers);
    if (bytes == 0 || (staging && staging->size >= bytes)) return;
    staging = std::make_unique<Pinned>(context_, std::bit_ceil(static_cast<std::uint64_t>(bytes)));
  }

  /// The bus moves one piece while the host copies others.
  void submit(Transfers uploads, Recording* recording, Transfers downloads) override {
    const Current current(context_);
    CUstream stream = stream_.handle;
    reserve(upload_, uploads);
    reserve(download_, downloads);
    for_each_piece(pieces_of(uploads), [&](const Piece& piece) {
      const Current also(context_);
      std::byte* staged = upload_->data() + piece.staged_at;
      std::ranges::copy(piece.host, staged);
      verify(api().cuMemcpyHtoDAsync(address(piece.buffer, piece.offset), staged, piece.host.size(), stream),
             "uploading");
    });
    launch(Batch{{}, recording}, stream);
    const std::vector<Piece> pieces = pieces_of(downloads);
    while (arrivals_.size() < pieces.size()) arrivals_.emplace_back(context_, CU_EVENT_DISABLE_TIMING);
    const auto arrival = [&](const Piece& piece) { return arrivals_[&piece - pieces.data()].handle; };
    for (const Piece& piece : pieces) {
      verify(api().cuMemcpyDtoHAsync(download_->data() + piece.staged_at, address(piece.buffer, piece.offset),
                                     piece.host.size(), stream),
             "downloading");
      verify(api().cuEventRecordWithFlags(arrival(piece), stream, 0), "downloading");
    }
    for_each_piece(pieces, [&](const Piece& piece) {
      const Current also(context_);
      verify(api().cuEventSynchronize(arrival(piece)), "running");
      std::memcpy(piece.host.data(), download_->data() + piece.staged_at, piece.host.size());
    });
    if (pieces.empty()) verify(api().cuStreamSynchronize(stream), "running");
  }

  std::unique_ptr<Work> submit_batch(const Batch& batch) override {
    const Current current(context_);
    launch(batch, stream_.handle);
    auto work = std::make_unique<CudaWork>(context_, CU_EVENT_DISABLE_TIMING);
    if (batch.upload != nullptr || batch.download != nullptr) {
      const auto spare = std::ranges::find(stagings_, 1, &std::shared_ptr<Pinned>::use_count);
      work->staging =
          spare != stagings_.end()
              ? *spare
              : stagings_.emplace_back(std::make_shared<Pinned>(context_, Batch::kMostUploadBytes));
    }
    if (const Transfer* download = batch.download) {
      work->host = download->host;
      verify(api().cuMemcpyDtoHAsync(work->staging->data(), address(download->buffer, download->offset),
                                     download->host.size(), stream_.handle),
             "downloading");
    }
    if (const Transfer* upload = batch.upload) {
      std::ranges::copy(upload->host, work->staging->data());
      verify(api().cuMemcpyHtoDAsync(address(upload->buffer, upload->offset), work->staging->data(),
                                     upload->host.size(), stream_.handle),
             "uploading");
    }
    verify(api().cuEventRecordWithFlags(work->handle, stream_.handle, 0), "running");
    return work;
  }

  std::vector<double> submit_timed(std::span<const Dispatch> dispatches) override {
    const Current current(context_);
    std::deque<Event> stamps;
    const auto graph = capture([&](CUstream stream) {
      const auto stamp = [&] {
        verify(api().cuEventRecordWithFlags(stamps.emplace_back(context_, CU_EVENT_DEFAULT).handle, stream,
                                            CU_EVENT_RECORD_EXTERNAL),
               "timing");
      };
      stamp();
      for (const Dispatch& dispatch : dispatches) {
        launch(dispatch, stream, false);
        stamp();
      }
    });
    submit({}, graph.get(), {});
    std::vector<double> times;
    for (std::size_t i = 1; i < stamps.size(); ++i) {
      float milliseconds = 0;
      verify(api().elapsed_time(&milliseconds, stamps[i - 1].handle, stamps[i].handle), "timing");
      times.push_back(milliseconds * 1000.0);
    }
    return times;
  }

  Context primary_;
  CUcontext context_;

  mutable std::mutex capture_;
  Stream stream_;
  CudaBuffer everything_;
  std::unique_ptr<Pinned> upload_;
  std::unique_ptr<Pinned> download_;
  std::vector<std::shared_ptr<Pinned>> stagings_;  // Each is free when no work refers to it.
  std::deque<Event> arrivals_;
};

}  // namespace

std::unique_ptr<Device> open(CUdevice device) { return std::make_unique<CudaDevice>(device); }

}  // namespace treadle::drivers::cuda
