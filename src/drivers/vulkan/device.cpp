#include "drivers/vulkan/vulkan.hpp"
// Vulkan's own header must come first, since it chooses how functions are loaded.
#include <vma/vk_mem_alloc.h>

#include <algorithm>
#include <bit>
#include <set>

namespace treadle::drivers::vulkan {
namespace {

using Access = vk::AccessFlagBits;
using Stage = vk::PipelineStageFlagBits;
using Usage = vk::BufferUsageFlagBits;

struct VulkanBuffer final : Buffer {
  VulkanBuffer(VmaAllocator owner, int64_t bytes, VmaAllocationCreateFlags host_access)
      : allocator(owner), size(bytes) {
    vk::BufferCreateInfo info{.size = static_cast<vk::DeviceSize>(bytes),
                              .usage = Usage::eTransferSrc | Usage::eTransferDst};
    VmaAllocationCreateInfo placement{};
    placement.usage =
        host_access == 0 ? VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE : VMA_MEMORY_USAGE_AUTO_PREFER_HOST;
    if (host_access == 0) {
      info.usage |= Usage::eStorageBuffer;
      placement.requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    } else {
      placement.flags = host_access | VMA_ALLOCATION_CREATE_MAPPED_BIT;
      placement.requiredFlags = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    }
    VmaAllocationInfo placed{};
    const VkResult result = vmaCreateBuffer(allocator, info, &placement, &handle, &allocation, &placed);
    check<OutOfMemoryError>(result == VK_SUCCESS, "out of memory: vulkan cannot allocate {} bytes ({})",
                            bytes, vk::to_string(static_cast<vk::Result>(result)));
    mapped = static_cast<std::byte*>(placed.pMappedData);
  }
  VulkanBuffer(const VulkanBuffer&) = delete;
  VulkanBuffer& operator=(const VulkanBuffer&) = delete;
  ~VulkanBuffer() override { vmaDestroyBuffer(allocator, handle, allocation); }

  VmaAllocator allocator;
  int64_t size;
  VkBuffer handle = VK_NULL_HANDLE;
  VmaAllocation allocation = nullptr;
  std::byte* mapped = nullptr;
};

vk::Buffer handle_of(Buffer* buffer) { return static_cast<VulkanBuffer*>(buffer)->handle; }

struct VulkanPipeline final : Pipeline {
  vk::raii::DescriptorSetLayout set_layout{nullptr};
  vk::raii::PipelineLayout layout{nullptr};
  vk::raii::Pipeline handle{nullptr};
};

/// A command buffer with a pool of its own, so that any thread can record and free it.
struct Commands final : Recording {
  Commands(const vk::raii::Device& device, std::uint32_t family)
      : pool(device, {.queueFamilyIndex = family}),
        buffer(std::move(device.allocateCommandBuffers({.commandPool = *pool, .commandBufferCount = 1})[0])) {
  }

  void barrier(Stage from, vk::PipelineStageFlags to, vk::AccessFlags then) const {
    const vk::MemoryBarrier memory{
        .srcAccessMask = from == Stage::eComputeShader ? Access::eShaderWrite : Access::eMemoryWrite,
        .dstAccessMask = then};
    buffer.pipelineBarrier(from, to, {}, memory, {}, {});
  }
  void full_barrier() const {
    barrier(Stage::eAllCommands, Stage::eAllCommands, Access::eMemoryRead | Access::eMemoryWrite);
  }

  void reserve(const vk::raii::Device& device, std::size_t sets, std::size_t bindings) {
    const vk::DescriptorPoolSize size{vk::DescriptorType::eStorageBuffer,
                                      static_cast<std::uint32_t>(bindings + 1)};
    descriptors = {
        device, {.maxSets = static_cast<std::uint32_t>(sets + 1), .poolSizeCount = 1, .pPoolSizes = &size}};
  }

  vk::raii::DescriptorPool descriptors{nullptr};
  vk::raii::CommandPool pool;
  vk::raii::CommandBuffer buffer;
};

/// What a batch needs. Making these takes longer than a batch does, so they are used again.
struct Submission {
  Commands commands;
  vk::raii::Fence fence;
  std::unique_ptr<VulkanBuffer> staging{};
  std::unique_ptr<VulkanBuffer> readback{};
};

/// A submission is free when no work refers to it.
struct VulkanWork final : Work {
  bool done() override {
    if (translating_errors([&] { return submission->fence.getStatus(); }) != vk::Result::eSuccess)
      return false;
    if (!host.empty()) std::copy_n(submission->readback->mapped, host.size(), host.data());
    return true;
  }

  std::shared_ptr<Submission> submission;
  std::span<std::byte> host;
};

vk::raii::Device create_device(const Hardware& hardware) {
  const kernel::Capabilities& has = hardware.capabilities;
  const auto flag = [](bool value) { return value ? vk::True : vk::False; };
  vk::PhysicalDeviceShaderBfloat16FeaturesKHR bfloats{.shaderBFloat16Type = vk::True,
                                                      .shaderBFloat16CooperativeMatrix = vk::True};
  vk::PhysicalDeviceCooperativeMatrixFeaturesKHR matrices{.pNext = has.bf16 ? &bfloats : nullptr,
                                                          .cooperativeMatrix = vk::True};
  vk::PhysicalDeviceVulkan13Features v13{
      .pNext = &matrices, .subgroupSizeControl = vk::True, .computeFullSubgroups = vk::True};
  vk::PhysicalDeviceVulkan12Features v12{.pNext = has.matrix != 0 ? &v13 : nullptr,
                                         .shaderFloat16 = flag(has.f16),
                                         .vulkanMemoryModel = flag(has.matrix != 0)};
  vk::PhysicalDeviceVulkan11Features v11{.pNext = &v12, .storageBuffer16BitAccess = flag(has.f16)};
  vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT atomics{.pNext = &v11,
                                                         .shaderBufferFloat32AtomicAdd = vk::True};
  const vk::PhysicalDeviceFeatures2 features{
      .pNext = has.float_atomics ? static_cast<void*>(&atomics) : &v11,
      .features{.shaderFloat64 = flag(has.float64), .shaderInt64 = flag(has.int64)}};
  const float priority = 1;
  const vk::DeviceQueueCreateInfo queue{
      .queueFamilyIndex = hardware.queue_family, .queueCount = 1, .pQueuePriorities = &priority};
  std::vector<const char*> extensions;
  if (has.matrix != 0) extensions.push_back(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
  if (has.float_atomics) extensions.push_back(VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME);
  if (has.bf16) extensions.push_back(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME);
  return {hardware.handle,
          {.pNext = &features,
           .queueCreateInfoCount = 1,
           .pQueueCreateInfos = &queue,
           .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
           .ppEnabledExtensionNames = extensions.data()}};
}

using Allocator = std::unique_ptr<VmaAllocator_T, decltype(&vmaDestroyAllocator)>;

Allocator create_allocator(const Hardware& hardware, const vk::raii::Device& device) {
  VmaVulkanFunctions functions{};
  functions.vkGetInstanceProcAddr = hardware.instance->context.getDispatcher()->vkGetInstanceProcAddr;
  functions.vkGetDeviceProcAddr = hardware.instance->handle.getDispatcher()->vkGetDeviceProcAddr;
  VmaAllocatorCreateInfo info{};
  info.instance = *hardware.instance->handle;
  info.physicalDevice = *hardware.handle;
  info.device = *device;
  info.pVulkanFunctions = &functions;
  info.preferredLargeHeapBlockSize = VkDeviceSize{32} << 20;
  info.vulkanApiVersion = VK_API_VERSION_1_2;
  VmaAllocator allocator = nullptr;
  check<DeviceError>(vmaCreateAllocator(&info, &allocator) == VK_SUCCESS,
                     "vulkan: cannot create a memory allocator");
  return {allocator, vmaDestroyAllocator};
}

/// Tells when a dispatch must wait for those since the last barrier.
class Hazards {
 public:
  bool conflicts(const Dispatch& dispatch) {
    const bool conflict = std::ranges::any_of(dispatch.bindings, [&](const Binding& binding) {
      return written_.contains(binding.buffer) || (binding.writes && read_.contains(binding.buffer));
    });
    if (conflict) *this = {};
    for (const Binding& binding : dispatch.bindings)
      (binding.writes ? written_ : read_).insert(binding.buffer);
    return conflict;
  }

 private:
  std::set<Buffer*> read_;
  std::set<Buffer*> written_;
};

class VulkanDevice final : public Device {
 public:
  explicit VulkanDevice(const Hardware& hardware)
      : hardware_(hardware),
        device_(create_device(hardware)),
        queue_(device_, hardware.queue_family, 0),
        fence_(device_, vk::FenceCreateInfo{}),
        allocator_(create_allocator(hardware, device_)),
        before_(device_, hardware.queue_family),
        after_(device_, hardware.queue_family) {}

  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    check<OutOfMemoryError>(bytes <= hardware_.capabilities.max_buffer_bytes,
                            "out of memory: vulkan cannot allocate {} bytes at once", bytes);
    return std::make_unique<VulkanBuffer>(allocator_.get(), bytes, 0);
  }

  std::unique_ptr<Pipeline> compile(const plan::Kernel& kernel, std::string& cached) override {
    return translating_errors([&] { return create_pipeline(kernel, cached); });
  }

  std::unique_ptr<Recording> record(std::span<const Dispatch> dispatches) override {
    return translating_errors([&] { return recorded(dispatches, nullptr); });
  }

 private:
  std::unique_ptr<VulkanPipeline> create_pipeline(const plan::Kernel& kernel, std::string& cached) const {
    auto pipeline = std::make_unique<VulkanPipeline>();
    std::vector<vk::DescriptorSetLayoutBinding> bindings;
    for (std::uint32_t i = 0; i < kernel.writes.size(); ++i) {
      bindings.push_back({i, vk::DescriptorType::eStorageBuffer, 1, vk::ShaderStageFlagBits::eCompute});
    }
    pipeline->set_layout = {
        device_, {.bindingCount = static_cast<std::uint32_t>(bindings.size()), .pBindings = bindings.data()}};
    const vk::PushConstantRange parameters{vk::ShaderStageFlagBits::eCompute, 0, 4U * kernel.parameters};
    pipeline->layout = {device_,
                        {.setLayoutCount = 1,
                         .pSetLayouts = &*pipeline->set_layout,
                         .pushConstantRangeCount = kernel.parameters > 0 ? 1U : 0U,
                         .pPushConstantRanges = &parameters}};

    const vk::raii::ShaderModule module(
        device_, {.codeSize = kernel.code.size(),
                  .pCode = reinterpret_cast<const std::uint32_t*>(kernel.code.data())});
    vk::PipelineShaderStageCreateInfo stage{
        .stage = vk::ShaderStageFlagBits::eCompute, .module = *module, .pName = "main"};
    const vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{
        .requiredSubgroupSize = static_cast<std::uint32_t>(hardware_.capabilities.subgroup)};
    if (kernel.uses_matrices) {
      stage.pNext = &subgroup;
      stage.flags = vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroups;
    }
    const vk::raii::PipelineCache cache(device_,
                                        {.initialDataSize = cached.size(), .pInitialData = cached.data()});
    pipeline->handle = {device_, cache,
                        vk::ComputePipelineCreateInfo{.stage = stage, .layout = *pipeline->layout}};
    if (cached.empty()) std::ranges::copy(cache.getData(), std::back_inserter(cached));
    return pipeline;
  }

  vk::DescriptorSet describe(const Commands& commands, const Dispatch& dispatch) const {
    const auto& pipeline = *static_cast<VulkanPipeline*>(dispatch.pipeline);
    const vk::DescriptorSet set = (*device_).allocateDescriptorSets({.descriptorPool = *commands.descriptors,
                                                                     .descriptorSetCount = 1,
                                                                     .pSetLayouts = &*pipeline.set_layout},
                                                                    *device_.getDispatcher())[0];
    std::vector<vk::DescriptorBufferInfo> ranges;
    for (const Binding& binding : dispatch.bindings) {
      ranges.push_back({handle_of(binding.buffer), static_cast<vk::DeviceSize>(binding.offset),
                        static_cast<vk::DeviceSize>(binding.bytes)});
    }
    device_.updateDescriptorSets(
        vk::WriteDescriptorSet{.dstSet = set,
                               .descriptorCount = static_cast<std::uint32_t>(ranges.size()),
                               .descriptorType = vk::DescriptorType::eStorageBuffer,
                               .pBufferInfo = ranges.data()},
        {});
    return set;
  }

  std::unique_ptr<Commands> recorded(std::span<const Dispatch> dispatches,
                                     const vk::raii::QueryPool* stamps) const {
    auto commands = std::make_unique<Commands>(device_, hardware_.queue_family);
    std::size_t bindings = 0;
    for (const Dispatch& dispatch : dispatches) bindings += dispatch.bindings.size();
    commands->reserve(device_, dispatches.size(), bindings);
    commands->buffer.begin({.flags = vk::CommandBufferUsageFlagBits::eSimultaneousUse});
    encode(*commands, dispatches, stamps);
    return commands;
  }

  /// With `stamps`, each dispatch waits for the one before, and a timestamp is taken between them.
  void encode(const Commands& commands, std::span<const Dispatch> dispatches,
              const vk::raii::QueryPool* stamps) const {
    const auto count = static_cast<std::uint32_t>(dispatches.size());
    const vk::raii::CommandBuffer& buffer = commands.buffer;
    if (stamps != nullptr) buffer.resetQueryPool(**stamps, 0, count + 1);
    Hazards hazards;
    for (std::uint32_t i = 0; i < count; ++i) {
      const Dispatch& dispatch = dispatches[i];
      const auto& pipeline = *static_cast<VulkanPipeline*>(dispatch.pipeline);
      if (stamps != nullptr) buffer.writeTimestamp(Stage::eBottomOfPipe, **stamps, i);
      if (hazards.conflicts(dispatch) || i == 0 || stamps != nullptr) {
        commands.barrier(Stage::eComputeShader, Stage::eComputeShader,
                         Access::eShaderRead | Access::eShaderWrite);
      }
      buffer.bindPipeline(vk::PipelineBindPoint::eCompute, *pipeline.handle);
      buffer.bindDescriptorSets(vk::PipelineBindPoint::eCompute, *pipeline.layout, 0,
                                describe(commands, dispatch), {});
      if (!dispatch.parameters.empty())
        buffer.pushConstants<std::uint32_t>(*pipeline.layout, vk::ShaderStageFlagBits::eCompute, 0,
                                            dispatch.parameters);
      buffer.dispatch(dispatch.grid[0], dispatch.grid[1], 1);
    }
    if (stamps != nullptr) buffer.writeTimestamp(Stage::eBottomOfPipe, **stamps, count);
    buffer.end();
  }

  void reserve(std::unique_ptr<VulkanBuffer>& staging, Transfers transfers,
               VmaAllocationCreateFlags access) const {
    const int64_t bytes = staged(transfers);
    if (bytes == 0 || (staging && staging->size >= bytes)) return;
    staging = std::make_unique<VulkanBuffer>(allocator_.get(),
                                             std::bit_ceil(static_cast<std::uint64_t>(bytes)), access);
  }

  /// Records the copies between a staging buffer and the device, and the barriers around them.
  static void stage(const Commands& commands, VulkanBuffer* staging, Transfers transfers, bool upload) {
    commands.pool.reset();
    commands.buffer.begin({.flags = vk::CommandBufferUsageFlagBits::eOneTimeSubmit});
    commands.full_barrier();
    vk::DeviceSize at = 0;
    for (const Transfer& transfer : transfers) {
      const auto offset = static_cast<vk::DeviceSize>(transfer.offset);
      if (upload) {
        commands.buffer.copyBuffer(staging->handle, handle_of(transfer.buffer),
                                   vk::BufferCopy{at, offset, transfer.host.size()});
      } else {
        commands.buffer.copyBuffer(handle_of(transfer.buffer), staging->handle,
                                   vk::BufferCopy{offset, at, transfer.host.size()});
      }
      at += staged(transfer);
    }
    if (upload) commands.full_barrier();
    if (!upload) commands.barrier(Stage::eTransfer, Stage::eHost | Stage::eComputeShader, Access::eHostRead);
    commands.buffer.end();
  }

  void submit(Transfers uploads, Recording* recording, Transfers downloads) override {
    reserve(upload_, uploads, VMA_ALLOCATION_CREATE_HOST_ACCESS_SEQUENTIAL_WRITE_BIT);
    reserve(download_, downloads, VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT);
    if (upload_) copy_to_staging(uploads, upload_->mapped);
    translating_errors([&] {
      stage(before_, upload_.get(), uploads, true);
      stage(after_, download_.get(), downloads, false);
      std::vector<vk::CommandBuffer> buffers{*before_.buffer, *after_.buffer};
      if (recording != nullptr)
        buffers.insert(buffers.begin() + 1, *static_cast<Commands*>(recording)->buffer);
      queue_.submit(vk::SubmitInfo{.commandBufferCount = static_cast<std::uint32_t>(buffers.size()),
                                   .pCommandBuffers = buffers.data()},
                    *fence_);
      poll(hardware_.software, [&] { return fence_.getStatus() == vk::Result::eSuccess; });
      device_.resetFences(*fence_);
    });
    if (download_) copy_from_staging(downloads, download_->mapped);
  }

  std::shared_ptr<Submission> free_submission() {
    const auto found = std::ranges::find(submissions_, 1, &std::shared_ptr<Submission>::use_count);
    if (found != submissions_.end()) return *found;
    const auto fresh = std::make_shared<Submission>(
        Submission{{device_, hardware_.queue_family}, {device_, vk::FenceCreateInfo{}}});
    fresh->commands.reserve(device_, Batch::kMostDispatches,
                            Batch::kMostDispatches * hardware_.capabilities.max_bindings);
    return submissions_.emplace_back(fresh);
  }

  std::unique_ptr<Work> submit_batch(const Batch& batch) override {
    return translating_errors([&] {
      auto work = std::make_unique<VulkanWork>();
      work->submission = free_submission();
      auto& [own, fence, staging, readback] = *work->submission;
      if (batch.upload != nullptr) {
        const Transfers uploads(batch.upload, 1);
        reserve(staging, uploads, VMA_ALLOCATION_CREATE_HOST_ACCESS_SEQUENTIAL_WRITE_BIT);
        copy_to_staging(uploads, staging->mapped);
        stage(own, staging.get(), uploads, true);
      } else if (batch.download != nullptr) {
        const Transfers downloads(batch.download, 1);
        reserve(readback, downloads, VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT);
        stage(own, readback.get(), downloads, false);
        work->host = batch.download->host;
      } else if (batch.recording == nullptr) {
        own.pool.reset();
        own.descriptors.reset();
        own.buffer.begin({.flags = vk::CommandBufferUsageFlagBits::eOneTimeSubmit});
        encode(own, batch.dispatches, nullptr);
      }
      const std::array buffers{
          *(batch.recording != nullptr ? *static_cast<Commands*>(batch.recording) : own).buffer, *own.buffer};
      device_.resetFences(*fence);
      queue_.submit(vk::SubmitInfo{.commandBufferCount = batch.download != nullptr ? 2U : 1U,
                                   .pCommandBuffers = buffers.data()},
                    *fence);
      return work;
    });
  }

  std::vector<double> submit_timed(std::span<const Dispatch> dispatches) override {
    check<UnsupportedError>(
        hardware_.handle.getQueueFamilyProperties()[hardware_.queue_family].timestampValidBits > 0,
        "vulkan: this device has no timestamps to profile with");
    return translating_errors([&] {
      const auto count = static_cast<std::uint32_t>(dispatches.size() + 1);
      const vk::raii::QueryPool stamps(device_,
                                       {.queryType = vk::QueryType::eTimestamp, .queryCount = count});
      submit({}, recorded(dispatches, &stamps).get(), {});
      const auto ticks =
          stamps
              .getResults<std::uint64_t>(0, count, count * sizeof(std::uint64_t), sizeof(std::uint64_t),
                                         vk::QueryResultFlagBits::e64 | vk::QueryResultFlagBits::eWait)
              .value;
      const double period = hardware_.handle.getProperties().limits.timestampPeriod;
      std::vector<double> times;
      for (std::size_t i = 1; i < ticks.size(); ++i)
        times.push_back(static_cast<double>(ticks[i] - ticks[i - 1]) * period / 1000);
      return times;
    });
  }

  Hardware hardware_;
  vk::raii::Device device_;
  vk::raii::Queue queue_;
  vk::raii::Fence fence_;
  Allocator allocator_;
  Commands before_;
  Commands after_;
  std::vector<std::shared_ptr<Submission>> submissions_;
  std::unique_ptr<VulkanBuffer> upload_;
  std::unique_ptr<VulkanBuffer> download_;
};

}  // namespace

std::unique_ptr<Device> open(const Hardware& hardware) {
  return translating_errors([&] { return std::make_unique<VulkanDevice>(hardware); });
}

}  // namespace treadle::drivers::vulkan
