// What Canter uses of VK_KHR_cooperative_matrix and VK_KHR_shader_bfloat16, which are newer than Debian 12's headers.
#pragma once

#include "runtime/vulkan/api.h"

namespace canter::vulkan {

constexpr const char* kMatrixExtension = "VK_KHR_cooperative_matrix";
constexpr const char* kBFloat16Extension = "VK_KHR_shader_bfloat16";

enum class ComponentType : uint32_t { F16 = 0, F32 = 1, I8 = 3, I32 = 5, BF16 = 1000141000 };
constexpr uint32_t kSubgroupScope = 3;

struct MatrixFeatures {
  uint32_t sType = 1000506000;
  void* pNext = nullptr;
  VkBool32 matrices = VK_FALSE;
  VkBool32 robust_access = VK_FALSE;
};

struct BFloat16Features {
  uint32_t sType = 1000141000;
  void* pNext = nullptr;
  VkBool32 type = VK_FALSE;
  VkBool32 dot_product = VK_FALSE;
  VkBool32 matrices = VK_FALSE;
};

struct MatrixProperties {
  uint32_t sType = 1000506001;
  void* pNext = nullptr;
  uint32_t m = 0, n = 0, k = 0;
  ComponentType lhs{}, rhs{}, accumulator{}, result{};
  VkBool32 saturates = VK_FALSE;
  uint32_t scope = 0;
};
using GetMatrixProperties = VkResult(VKAPI_PTR*)(VkPhysicalDevice, uint32_t*, MatrixProperties*);

// Puts a structure at the head of another's chain.
void chain(auto& head, auto& link) {
  link.pNext = const_cast<void*>(head.pNext);
  head.pNext = &link;
}

}  // namespace canter::vulkan
