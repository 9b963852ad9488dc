#include <algorithm>
#include <bit>

#include "base/check.hpp"
#include "drivers/webgpu/bind_groups.hpp"

namespace treadle::drivers::webgpu {
namespace {

constexpr int64_t kUniformStride = 256;

struct WebBuffer final : Buffer {
  WebBuffer(WGPUBuffer buffer, int64_t bytes) : handle(buffer, api().BufferRelease), size(bytes) {}

  Owned<WGPUBuffer> handle;
  int64_t size;
  BindGroups::Mention mention;
};

WGPUBuffer handle_of(Buffer* buffer) { return static_cast<WebBuffer*>(buffer)->handle.get(); }

struct WebPipeline final : Pipeline {
  Owned<WGPUBindGroupLayout> layout{nullptr, nullptr};
  Owned<WGPUComputePipeline> handle{nullptr, nullptr};
  BindGroups::Mention mention;
};

struct Step {
  WGPUComputePipeline pipeline;
  std::array<std::uint32_t, 2> grid;
  BindGroup bindings{};
  std::optional<std::uint32_t> parameters_at{};
};

struct WebRecording final : Recording {
  std::unique_ptr<WebBuffer> parameters;
  std::vector<Step> steps;
};

/// WebGPU keeps alive what submitted commands use.
struct WebWork final : Work {
  using Flag = std::shared_ptr<std::atomic<bool>>;

  WebWork(Events of, WGPUQueue queue) : events(of) {
    const auto receive = [](WGPUQueueWorkDoneStatus, WGPUStringView, void* flag, void*) {
      **std::unique_ptr<Flag>(static_cast<Flag*>(flag)) = true;
    };
    api().QueueOnSubmittedWorkDone(
        queue, {nullptr, WGPUCallbackMode_AllowProcessEvents, receive, new Flag(finished), nullptr});
  }

  bool done() override {
    if (!*finished) events.process();
    return *finished;
  }

  Events events;
  Flag finished = std::make_shared<std::atomic<bool>>(false);
};

/// A request to read the first `bytes` of a buffer. Its reply may come after it has gone.
class Mapping {
 public:
  Mapping(Events events, WebBuffer& buffer, int64_t bytes)
      : events_(events), buffer_(buffer.handle.get()), bytes_(bytes) {
    const auto receive = [](WGPUMapAsyncStatus status, WGPUStringView message, void* data, void*) {
      const std::unique_ptr<SharedReply> reply(static_cast<SharedReply*>(data));
      if (status != WGPUMapAsyncStatus_Success) (*reply)->failure = text(message);
      (*reply)->done = true;
    };
    api().BufferMapAsync(
        buffer_, WGPUMapMode_Read, 0, bytes,
        {nullptr, WGPUCallbackMode_AllowProcessEvents, receive, new SharedReply(reply_), nullptr});
  }

  /// Null until the device has finished with the buffer.
  const std::byte* contents() const {
    if (!reply_->done) events_.process();
    if (!reply_->done) return nullptr;
    if (reply_->failure) fail<DeviceError>("webgpu: cannot read results: {}", *reply_->failure);
    const void* mapped = nullptr;
    guarded([&] { mapped = api().BufferGetConstMappedRange(buffer_, 0, bytes_); });
    return static_cast<const std::byte*>(mapped);
  }

 private:
  struct Reply {
    std::optional<std::string> failure;
    std::atomic<bool> done = false;
  };
  using SharedReply = std::shared_ptr<Reply>;

  Events events_;
  WGPUBuffer buffer_;
  int64_t bytes_;
  SharedReply reply_ = std::make_shared<Reply>();
};

/// Work that ends with a copy to `readback`.
struct WebDownload final : Work {
  WebDownload(Events events, std::unique_ptr<WebBuffer> from, std::span<std::byte> to)
      : readback(std::move(from)), mapping(events, *readback, readback->size), host(to) {}

  bool done() override {
    const std::byte* contents = mapping.contents();
    if (contents != nullptr) std::copy_n(contents, host.size(), host.data());
    return contents != nullptr;
  }

  std::unique_ptr<WebBuffer> readback;
  Mapping mapping;
  std::span<std::byte> host;
};

class WebDevice final : public Device {
 public:
  explicit WebDevice(std::shared_ptr<const Hardware> hardware) : hardware_(std::move(hardware)) {
    WGPUDeviceDescriptor descriptor{};
    descriptor.requiredFeatureCount = hardware_->features.size();
    descriptor.requiredFeatures = hardware_->features.data();
    descriptor.requiredLimits = &hardware_->limits;
    const auto note_error = [](const WGPUDevice*, WGPUErrorType, WGPUStringView message, void*, void*) {
      if (error_.empty()) error_ = text(message);
    };
    descriptor.uncapturedErrorCallbackInfo = {nullptr, note_error, nullptr, nullptr};
    descriptor.deviceLostCallbackInfo = loss_callback();
    std::atomic<bool> done = false;
    const auto receive = [](WGPURequestDeviceStatus, WGPUDevice device, WGPUStringView message, void* self,
                            void* flag) {
      static_cast<WebDevice*>(self)->device_ = {device, api().DeviceRelease};
      if (device == nullptr) error_ = "cannot open the device: " + text(message);
      *static_cast<std::atomic<bool>*>(flag) = true;
    };
    api().AdapterRequestDevice(hardware_->adapter.get(), &descriptor,
                               {nullptr, WGPUCallbackMode_AllowProcessEvents, receive, this, &done});
    hardware_->wait(done);
    raise_error();
    queue_ = {api().DeviceGetQueue(device_.get()), api().QueueRelease};
    batch_parameters_ = create_parameters(Batch::kMostDispatches);
  }

  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    auto buffer =
        create_buffer(bytes, WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst);
    buffer->mention.of = bind_groups_;
    return buffer;
  }

  std::unique_ptr<Pipeline> compile(const plan::Kernel& kernel, std::string&) override {
    std::vector<WGPUBindGroupLayoutEntry> entries(kernel.writes.size() + (kernel.parameters > 0 ? 1 : 0));
    for (std::uint32_t i = 0; i < entries.size(); ++i) {
      entries[i].binding = i;
      entries[i].visibility = WGPUShaderStage_Compute;
      entries[i].buffer.type = i == kernel.writes.size() ? WGPUBufferBindingType_Uniform
                               : kernel.writes[i]        ? WGPUBufferBindingType_Storage
                                                         : WGPUBufferBindingType_ReadOnlyStorage;
      entries[i].buffer.hasDynamicOffset = i == kernel.writes.size() ? 1 : 0;
    }
    auto pipeline = std::make_unique<WebPipeline>();
    pipeline->mention.of = bind_groups_;
    const WGPUBindGroupLayoutDescriptor group{nullptr, {}, entries.size(), entries.data()};
    WGPUBindGroupLayout group_layout = api().DeviceCreateBindGroupLayout(device_.get(), &group);
    pipeline->layout = {group_layout, api().BindGroupLayoutRelease};
    const WGPUPipelineLayoutDescriptor groups{nullptr, {}, 1, &group_layout, 0};
    const Owned<WGPUPipelineLayout> layout(api().DeviceCreatePipelineLayout(device_.get(), &groups),
                                           api().PipelineLayoutRelease);
    const Owned<WGPUShaderModule> module = create_module(kernel.code);
    raise_error();
    const WGPUComputePipelineDescriptor descriptor{
        nullptr, {}, layout.get(), {nullptr, module.get(), {"main", WGPU_STRLEN}, 0, nullptr}};
    pipeline->handle = {api().DeviceCreateComputePipeline(device_.get(), &descriptor),
                        api().ComputePipelineRelease};
    raise_error();
    return pipeline;
  }

  std::unique_ptr<Recording> record(std::span<const Dispatch> dispatches) override {
    auto recording = std::make_unique<WebRecording>();
    const int64_t count = std::ranges::count_if(
        dispatches, [](const Dispatch& dispatch) { return !dispatch.parameters.empty(); });
    if (count > 0) recording->parameters = create_parameters(count);
    recording->steps = steps_for(dispatches, recording->parameters.get(), nullptr);
    return recording;
  }

 private:
  Events events() const { return {hardware_->instance.get(), device_.get()}; }

  std::unique_ptr<WebBuffer> create_parameters(int64_t launches) const {
    return create_buffer(launches * kUniformStride, WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst);
  }

  /// Writes the dispatches' parameters to `uniforms`.
  std::vector<Step> steps_for(std::span<const Dispatch> dispatches, WebBuffer* uniforms,
                              BindGroups* kept) const {
    std::vector<Step> steps;
    std::vector<std::byte> parameters;
    std::vector<Binding> bindings;
    for (const Dispatch& dispatch : dispatches) {
      const auto& pipeline = *static_cast<WebPipeline*>(dispatch.pipeline);
      Step& step = steps.emplace_back(Step{.pipeline = pipeline.handle.get(), .grid = dispatch.grid});
      bindings = dispatch.bindings;
      if (!dispatch.parameters.empty()) {
        step.parameters_at = static_cast<std::uint32_t>(parameters.size());
        parameters.resize(parameters.size() + kUniformStride);
        std::ranges::copy(std::as_bytes(std::span(dispatch.parameters)), parameters.end() - kUniformStride);
        bindings.push_back({uniforms, 0, kUniformStride, false});
      }
      const auto create = [&] { return create_bind_group(pipeline, bindings); };
      step.bindings = kept != nullptr ? kept->find(&pipeline, bindings, create) : create();
    }
    if (!parameters.empty()) write({uniforms, parameters});
    raise_error();
    return steps;
  }

  /// wgpu reports an error on the thread whose call caused it.
  static void raise_error() {
    check_alive();
    if (!error_.empty()) fail<DeviceError>("webgpu: {}", std::exchange(error_, {}));
  }

  std::unique_ptr<WebBuffer> create_buffer(int64_t bytes, WGPUBufferUsage usage) const {
    const WGPUBufferDescriptor descriptor{nullptr, {}, usage, static_cast<std::uint64_t>(bytes), 0};
    auto buffer = std::make_unique<WebBuffer>(api().DeviceCreateBuffer(device_.get(), &descriptor), bytes);
    check_alive();
    if (!error_.empty())
      fail<OutOfMemoryError>("out of memory: webgpu cannot allocate {} bytes: {}", bytes,
                             std::exchange(error_, {}));
    return buffer;
  }

  Owned<WGPUShaderModule> create_module(std::string code) const {
    // wgpu has subgroups as a feature of its own, and rejects the standard directive.
    constexpr std::string_view kDirective = "enable subgroups;";
    if (const std::size_t at = code.find(kDirective); api().is_wgpu() && at != std::string::npos)
      code.erase(at, kDirective.size());
    WGPUShaderSourceWGSL source{{nullptr, WGPUSType_ShaderSourceWGSL}, {code.data(), code.size()}};
    const WGPUShaderModuleDescriptor descriptor{&source.chain, {}};
    // Kernels check their own indices and their loops are counted, so they need no guards added.
    return {
        api().DeviceCreateShaderModuleTrusted != nullptr
            ? api().DeviceCreateShaderModuleTrusted(device_.get(), &descriptor, WGPUShaderRuntimeChecks_None)
            : api().DeviceCreateShaderModule(device_.get(), &descriptor),
        api().ShaderModuleRelease};
  }

  BindGroup create_bind_group(const WebPipeline& pipeline, const std::vector<Binding>& bindings) const {
    std::vector<WGPUBindGroupEntry> entries;
    for (const Binding& binding : bindings) {
      entries.push_back({nullptr, static_cast<std::uint32_t>(entries.size()), handle_of(binding.buffer),
                         static_cast<std::uint64_t>(binding.offset),
                         static_cast<std::uint64_t>(binding.bytes), nullptr, nullptr});
    }
    const WGPUBindGroupDescriptor descriptor{
        nullptr, {}, pipeline.layout.get(), entries.size(), entries.data()};
    BindGroup group(api().DeviceCreateBindGroup(device_.get(), &descriptor), api().BindGroupRelease);
    raise_error();
    return group;
  }

  void write(const Transfer& transfer) const {
    check_alive();
    const std::size_t whole = transfer.host.size() / 4 * 4;
    if (whole > 0)
      api().QueueWriteBuffer(queue_.get(), handle_of(transfer.buffer), transfer.offset, transfer.host.data(),
                             whole);
    if (whole == transfer.host.size()) return;
    std::array<std::byte, 4> last{};
    std::ranges::copy(transfer.host.subspan(whole), last.begin());
    api().QueueWriteBuffer(queue_.get(), handle_of(transfer.buffer), transfer.offset + whole, last.data(),
                           last.size());
  }

  /// wgpu-native never frees a command buffer that is not submitted, nor what that uses, so none is made
  /// ahead.
  void execute(const std::function<void(WGPUCommandEncoder)>& body) const {
    const Owned<WGPUCommandEncoder> encoder(api().DeviceCreateCommandEncoder(device_.get(), nullptr),
                                            api().CommandEncoderRelease);
    body(encoder.get());
    raise_error();
    const Owned<WGPUCommandBuffer> commands(api().CommandEncoderFinish(encoder.get(), nullptr),
                                            api().CommandBufferRelease);
    raise_error();
    guarded([&] { api().QueueSubmit(queue_.get(), 1, std::array{commands.get()}.data()); });
  }

  static void add_pass(WGPUCommandEncoder encoder, std::span<const Step> steps,
                       const WGPUPassTimestampWrites* stamps = nullptr) {
    if (steps.empty()) return;
    const WGPUComputePassDescriptor descriptor{nullptr, {}, stamps};
    const Owned<WGPUComputePassEncoder> pass(api().CommandEncoderBeginComputePass(encoder, &descriptor),
                                             api().ComputePassEncoderRelease);
    for (const Step& step : steps) {
      api().ComputePassEncoderSetPipeline(pass.get(), step.pipeline);
      api().ComputePassEncoderSetBindGroup(pass.get(), 0, step.bindings.get(), step.parameters_at ? 1 : 0,
                                           step.parameters_at ? &*step.parameters_at : nullptr);
      api().ComputePassEncoderDispatchWorkgroups(pass.get(), step.grid[0], step.grid[1], 1);
    }
    api().ComputePassEncoderEnd(pass.get());
  }

  static std::span<const Step> steps_of(const Recording* recording) {
    if (recording == nullptr) return {};
    return static_cast<const WebRecording*>(recording)->steps;
  }

  /// The device starts on a few steps while the host, which is faster, encodes more. Gives those that are
  /// left.
  std::span<const Step> start_on_some(std::span<const Step> steps) const {
    for (std::size_t count = 16; steps.size() > 2 * count; count *= 3) {
      execute([&](WGPUCommandEncoder encoder) { add_pass(encoder, steps.first(count)); });
      steps = steps.subspan(count);
    }
    return steps;
  }

  void submit(Transfers uploads, Recording* recording, Transfers downloads) override {
    const int64_t bytes = std::max<int64_t>(staged(downloads), 4);
    if (!readback_ || readback_->size < bytes) {
      readback_ = create_buffer(static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(bytes))),
                                WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
    }
    for (const Transfer& transfer : uploads) write(transfer);
    const std::span rest = start_on_some(steps_of(recording));
    execute([&](WGPUCommandEncoder encoder) {
      add_pass(encoder, rest);
      // Mapping waits only for work that touches the buffer.
      if (downloads.empty()) api().CommandEncoderClearBuffer(encoder, readback_->handle.get(), 0, 4);
      int64_t at = 0;
      for (const Transfer& transfer : downloads) {
        api().CommandEncoderCopyBufferToBuffer(encoder, handle_of(transfer.buffer), transfer.offset,
                                               readback_->handle.get(), at,
                                               round_up(transfer.host.size(), 4));
        at += staged(transfer);
      }
    });
    read_back(downloads, bytes);
  }

  std::unique_ptr<Work> submit_batch(const Batch& batch) override {
    if (batch.upload != nullptr) write(*batch.upload);
    const std::vector<Step> fresh = steps_for(batch.dispatches, batch_parameters_.get(), bind_groups_.get());
    const Transfer* download = batch.download;
    auto readback = download == nullptr ? nullptr
                                        : create_buffer(round_up(std::ssize(download->host), 4),
                                                        WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
    // A step with a download is queued behind another, so the device is already busy.
    const std::span steps = batch.recording != nullptr ? steps_of(batch.recording) : std::span(fresh);
    const std::span rest = batch.recording != nullptr && download == nullptr ? start_on_some(steps) : steps;
    execute([&](WGPUCommandEncoder encoder) {
      add_pass(encoder, rest);
      if (download == nullptr) return;
      api().CommandEncoderCopyBufferToBuffer(encoder, handle_of(download->buffer), download->offset,
                                             readback->handle.get(), 0, readback->size);
    });
    if (download == nullptr) return std::make_unique<WebWork>(events(), queue_.get());
    return std::make_unique<WebDownload>(events(), std::move(readback), download->host);
  }

  void read_back(Transfers downloads, int64_t bytes) const {
    const Mapping mapping(events(), *readback_, bytes);
    raise_error();
    const std::byte* contents = nullptr;
    poll(hardware_->software, [&] { return (contents = mapping.contents()) != nullptr; });
    copy_from_staging(downloads, contents);
    api().BufferUnmap(readback_->handle.get());
  }

  std::vector<double> submit_timed(std::span<const Dispatch> dispatches) override {
    check<UnsupportedError>(std::ranges::contains(hardware_->features, WGPUFeatureName_TimestampQuery),
                            "webgpu: this device has no timestamps to profile with");
    constexpr std::size_t kMostPasses = 2048;  // A query set holds 4096 timestamps.
    const double period = api().is_wgpu() ? api().QueueGetTimestampPeriod(queue_.get()) : 1;
    std::vector<double> times;
    while (times.size() < dispatches.size()) {
      const auto some =
          dispatches.subspan(times.size(), std::min(kMostPasses, dispatches.size() - times.size()));
      std::vector<std::uint64_t> ticks(2 * some.size());
      const auto count = static_cast<std::uint32_t>(ticks.size());
      const WGPUQuerySetDescriptor descriptor{nullptr, {}, WGPUQueryType_Timestamp, count};
      const Owned<WGPUQuerySet> queries(api().DeviceCreateQuerySet(device_.get(), &descriptor),
                                        api().QuerySetRelease);
      const auto resolved =
          create_buffer(int64_t{8} * count, WGPUBufferUsage_QueryResolve | WGPUBufferUsage_CopySrc);
      const auto recording = record(some);
      execute([&](WGPUCommandEncoder encoder) {
        for (std::uint32_t i = 0; i < some.size(); ++i) {
          const WGPUPassTimestampWrites stamps{nullptr, queries.get(), 2 * i, 2 * i + 1};
          add_pass(encoder, steps_of(recording.get()).subspan(i, 1), &stamps);
        }
        api().CommandEncoderResolveQuerySet(encoder, queries.get(), 0, count, resolved->handle.get(), 0);
      });
      const Transfer download{resolved.get(), std::as_writable_bytes(std::span(ticks))};
      submit({}, nullptr, {&download, 1});
      for (std::size_t i = 0; i < ticks.size(); i += 2)
        times.push_back(static_cast<double>(ticks[i + 1] - ticks[i]) * period / 1000);
    }
    return times;
  }

  static inline thread_local std::string error_;
  std::shared_ptr<const Hardware> hardware_;
  Owned<WGPUDevice> device_{nullptr, nullptr};
  Owned<WGPUQueue> queue_{nullptr, nullptr};
  std::unique_ptr<WebBuffer> readback_;
  std::unique_ptr<WebBuffer> batch_parameters_;  // Writes to it take their turn in the queue.
  std::shared_ptr<BindGroups> bind_groups_ = std::make_shared<BindGroups>();
};

}  // namespace

std::unique_ptr<Device> open(std::shared_ptr<const Hardware> hardware) {
  return std::make_unique<WebDevice>(std::move(hardware));
}

}  // namespace treadle::drivers::webgpu
