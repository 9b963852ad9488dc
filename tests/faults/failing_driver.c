// A Vulkan driver that passes each call on to REAL_DRIVER, until a test sets one of these two.
#include <dlfcn.h>
#include <string.h>
#include <vulkan/vulkan.h>

/// At 1 the device is lost, and at 2 it still takes work. Above that its work stalls, and each look at it
/// counts down.
int lost = 0;
/// How many more allocations succeed, or -1 for all.
int allocations_left = -1;

static PFN_vkGetDeviceProcAddr real_lookup;
static PFN_vkAllocateMemory real_allocate;
static PFN_vkQueueSubmit real_submit;
static PFN_vkGetFenceStatus real_status;
static PFN_vkGetSemaphoreCounterValue real_counter;

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* host,
                         VkDeviceMemory* memory) {
  if (allocations_left == 0) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  if (allocations_left > 0) --allocations_left;
  return real_allocate(device, info, host, memory);
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* work, VkFence fence) {
  return lost == 1 ? VK_ERROR_DEVICE_LOST : real_submit(queue, count, work, fence);
}

static int stalls(void) { return lost > 2 && lost--; }

/// A lost device runs nothing more, so its user may free what the work uses.
static VkResult stop(VkDevice device) {
  ((PFN_vkDeviceWaitIdle)real_lookup(device, "vkDeviceWaitIdle"))(device);
  return VK_ERROR_DEVICE_LOST;
}

static VkResult status(VkDevice device, VkFence fence) {
  if (stalls()) return VK_NOT_READY;
  return lost ? stop(device) : real_status(device, fence);
}

static VkResult counter(VkDevice device, VkSemaphore semaphore, uint64_t* value) {
  static uint64_t reached = 0;
  const VkResult result = stalls() ? VK_SUCCESS
                          : lost   ? stop(device)
                                   : real_counter(device, semaphore, &reached);
  *value = reached;
  return result;
}

#define REPLACE(function, own, kept)  \
  if (strcmp(name, #function) == 0) { \
    (kept) = (PFN_##function)found;   \
    return (PFN_vkVoidFunction)(own); \
  }

static PFN_vkVoidFunction lookup(VkDevice device, const char* name);

static PFN_vkVoidFunction replaced(const char* name, PFN_vkVoidFunction found) {
  if (found == NULL) return NULL;
  REPLACE(vkGetDeviceProcAddr, lookup, real_lookup)
  REPLACE(vkAllocateMemory, allocate, real_allocate)
  REPLACE(vkQueueSubmit, submit, real_submit)
  REPLACE(vkGetFenceStatus, status, real_status)
  REPLACE(vkGetSemaphoreCounterValue, counter, real_counter)
  return found;
}

static PFN_vkVoidFunction lookup(VkDevice device, const char* name) {
  return replaced(name, real_lookup(device, name));
}

static void* real(const char* name) { return dlsym(dlopen(REAL_DRIVER, RTLD_NOW), name); }

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
  return ((VkResult (*)(uint32_t*))real(__func__))(version);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* name) {
  return replaced(name, ((PFN_vkGetInstanceProcAddr)real(__func__))(instance, name));
}
