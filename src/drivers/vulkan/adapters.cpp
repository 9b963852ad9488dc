#include <algorithm>
#include <bit>

#include "drivers/vulkan/vulkan.hpp"

namespace treadle::drivers {
namespace vulkan {
namespace {

std::shared_ptr<Instance> create_instance() {
  std::shared_ptr<Instance> instance;
  try {
    instance = std::make_shared<Instance>();
  } catch (const std::runtime_error&) {
    fail<DeviceError>("vulkan: the loader, libvulkan.so.1, is not installed");
  }
  const vk::ApplicationInfo application{.pEngineName = "Treadle", .apiVersion = VK_API_VERSION_1_3};
  instance->handle = vk::raii::Instance(instance->context, {.pApplicationInfo = &application});
  return instance;
}

bool has_extension(const vk::raii::PhysicalDevice& device, std::string_view name) {
  return std::ranges::any_of(
      device.enumerateDeviceExtensionProperties(),
      [&](const vk::ExtensionProperties& extension) { return extension.extensionName.data() == name; });
}

/// The edge of the largest square matrix that multiplies `operand` into F32, or 0.
int matrix_edge(const vk::raii::PhysicalDevice& device, vk::ComponentTypeKHR operand) {
  if (!has_extension(device, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME)) return 0;
  const auto features = device.getFeatures2<vk::PhysicalDeviceFeatures2, vk::PhysicalDeviceVulkan12Features,
                                            vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>();
  if (features.get<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>().cooperativeMatrix == vk::False ||
      features.get<vk::PhysicalDeviceVulkan12Features>().vulkanMemoryModel == vk::False) {
    return 0;
  }
  std::uint32_t edge = 0;
  for (const auto& shape : device.getCooperativeMatrixPropertiesKHR()) {
    using enum vk::ComponentTypeKHR;
    const bool square =
        shape.MSize == shape.NSize && shape.MSize == shape.KSize && (shape.MSize == 8 || shape.MSize == 16);
    const bool typed = shape.AType == operand && shape.BType == operand && shape.CType == eFloat32 &&
                       shape.ResultType == eFloat32;
    if (square && typed && shape.scope == vk::ScopeKHR::eSubgroup) edge = std::max(edge, shape.MSize);
  }
  return static_cast<int>(edge);
}

bool has_bfloat_matrices(const vk::raii::PhysicalDevice& device) {
  if (!has_extension(device, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME)) return false;
  using Features = vk::PhysicalDeviceShaderBfloat16FeaturesKHR;
  return device.getFeatures2<vk::PhysicalDeviceFeatures2, Features>()
             .get<Features>()
             .shaderBFloat16CooperativeMatrix != vk::False;
}

bool has_float_atomics(const vk::raii::PhysicalDevice& device) {
  using Features = vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT;
  return has_extension(device, VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME) &&
         device.getFeatures2<vk::PhysicalDeviceFeatures2, Features>()
                 .get<Features>()
                 .shaderBufferFloat32AtomicAdd != vk::False;
}

kernel::Capabilities capabilities_of(const vk::raii::PhysicalDevice& device) {
  const auto features = device.getFeatures2<vk::PhysicalDeviceFeatures2, vk::PhysicalDeviceVulkan11Features,
                                            vk::PhysicalDeviceVulkan12Features>();
  const auto properties =
      device.getProperties2<vk::PhysicalDeviceProperties2, vk::PhysicalDeviceVulkan11Properties,
                            vk::PhysicalDeviceVulkan12Properties>();
  const vk::PhysicalDeviceProperties& core = properties.get().properties;
  const auto& v11 = properties.get<vk::PhysicalDeviceVulkan11Properties>();

  std::uint64_t largest_heap = 0;
  for (const vk::MemoryHeap& heap : device.getMemoryProperties().memoryHeaps) {
    if (heap.flags & vk::MemoryHeapFlagBits::eDeviceLocal) largest_heap = std::max(largest_heap, heap.size);
  }
  kernel::Capabilities result{
      .target = kernel::Target::Spirv,
      .f16 = features.get<vk::PhysicalDeviceVulkan11Features>().storageBuffer16BitAccess != vk::False &&
             features.get<vk::PhysicalDeviceVulkan12Features>().shaderFloat16 != vk::False,
      .int64 = features.get().features.shaderInt64 != vk::False,
      .float64 = features.get().features.shaderInt64 != vk::False &&
                 features.get().features.shaderFloat64 != vk::False,
      .rounds_quotients = core.deviceType == vk::PhysicalDeviceType::eCpu,
      .unrolls = core.deviceType != vk::PhysicalDeviceType::eCpu,
      .rounds_halves = core.vendorID == kNvidia,
      .float_controls =
          properties.get<vk::PhysicalDeviceVulkan12Properties>().shaderSignedZeroInfNanPreserveFloat32 !=
          vk::False,
      .float_atomics = has_float_atomics(device),
      .max_threads = static_cast<int>(std::bit_floor(std::min(
          {core.limits.maxComputeWorkGroupInvocations, core.limits.maxComputeWorkGroupSize[0], 1024U}))),
      .shared_bytes = static_cast<int>(core.limits.maxComputeSharedMemorySize),
      .max_bindings = static_cast<int>(std::min(core.limits.maxPerStageDescriptorStorageBuffers, 32U)),
      .max_groups = core.limits.maxComputeWorkGroupCount[0],
      .max_binding_bytes = usable_binding_bytes(core.limits.maxStorageBufferRange),
      .max_buffer_bytes = static_cast<int64_t>(std::min(largest_heap, v11.maxMemoryAllocationSize))};

  if (has_extension(device, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
    using Cores = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV;
    result.cores = static_cast<int>(
        device.getProperties2<vk::PhysicalDeviceProperties2, Cores>().get<Cores>().shaderSMCount);
  }
  if (!(v11.subgroupSupportedOperations & vk::SubgroupFeatureFlagBits::eShuffle)) return result;
  // A SPIR-V 1.5 kernel has subgroups of the reported size, but only Vulkan 1.3 tells how few may be active.
  if (core.apiVersion < VK_API_VERSION_1_3) return result;
  const auto v13 =
      device.getProperties2<vk::PhysicalDeviceProperties2, vk::PhysicalDeviceVulkan13Properties>()
          .get<vk::PhysicalDeviceVulkan13Properties>();
  result.subgroup = static_cast<int>(v13.minSubgroupSize);
  if (result.f16 && (v13.requiredSubgroupSizeStages & vk::ShaderStageFlagBits::eCompute))
    result.matrix = matrix_edge(device, vk::ComponentTypeKHR::eFloat16);
  result.bf16 = result.matrix != 0 && has_bfloat_matrices(device) &&
                matrix_edge(device, vk::ComponentTypeKHR::eBfloat16) == result.matrix;
  result.vulkan_memory_model = result.matrix != 0;
  return result;
}

/// The first queue family that computes.
std::optional<std::uint32_t> compute_family(const vk::raii::PhysicalDevice& device) {
  const auto families = device.getQueueFamilyProperties();
  for (std::uint32_t i = 0; i < families.size(); ++i) {
    if (families[i].queueFlags & vk::QueueFlagBits::eCompute) return i;
  }
  return std::nullopt;
}

std::vector<Adapter> list() {
  const auto instance = create_instance();
  std::vector<vk::raii::PhysicalDevice> devices = instance->handle.enumeratePhysicalDevices();
  std::ranges::stable_sort(devices, {}, [](const vk::raii::PhysicalDevice& device) {
    const vk::PhysicalDeviceProperties properties = device.getProperties();
    return std::tuple(properties.deviceType == vk::PhysicalDeviceType::eCpu,
                      properties.deviceType != vk::PhysicalDeviceType::eDiscreteGpu, ~properties.apiVersion);
  });
  std::vector<Adapter> adapters;
  for (const auto& device : devices) {
    const vk::PhysicalDeviceProperties properties = device.getProperties();
    const auto family = compute_family(device);
    if (!family || properties.apiVersion < VK_API_VERSION_1_2 ||
        properties.limits.maxComputeWorkGroupInvocations < kernel::Capabilities::kMaxThreads) {
      continue;
    }
    const Hardware hardware{instance, device, *family, properties.deviceType == vk::PhysicalDeviceType::eCpu,
                            capabilities_of(device)};
    adapters.push_back(
        {{.id{}, .driver = "vulkan", .name = properties.deviceName.data(), .software = hardware.software},
         hardware.capabilities,
         format("{} {}", properties.driverVersion, join(properties.pipelineCacheUUID)),
         [hardware] { return open(hardware); }});
  }
  check<DeviceError>(!adapters.empty(), "vulkan: no device has Vulkan 1.2 and workgroups of 256 threads");
  return adapters;
}

}  // namespace
}  // namespace vulkan

std::vector<Adapter> vulkan_adapters() { return vulkan::translating_errors(vulkan::list); }

}  // namespace treadle::drivers
