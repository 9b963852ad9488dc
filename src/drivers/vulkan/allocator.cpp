// The one compiled copy of Vulkan Memory Allocator.
#define VK_NO_PROTOTYPES
#define VMA_IMPLEMENTATION
#include <vma/vk_mem_alloc.h>
