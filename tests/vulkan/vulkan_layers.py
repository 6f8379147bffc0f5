"""The settings that turn Vulkan layers on."""

import os
from pathlib import Path

BUILT = Path(__file__).resolve().parents[2] / "build" / "release" / "tests" / "vulkan"

# ./dev sets this for a driver that has cooperative matrices. Its validation layer has other settings.
HAS_MATRICES = "TEST_VULKAN_MATRICES" in os.environ

VALIDATED = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"} | (
    {"VK_LAYER_VALIDATE_SYNC": "1"}
    if HAS_MATRICES
    else {"VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"}
)


def disguised(profile: str = "") -> dict[str, str]:
    """With layer.cpp as well."""
    return VALIDATED | {
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation:VK_LAYER_CANTER_test",
        # The loader ignores the second of these if the first is set.
        "VK_LAYER_PATH" if HAS_MATRICES else "VK_ADD_LAYER_PATH": f"{BUILT}:{os.environ.get('VK_LAYER_PATH', BUILT)}",
        "TEST_VULKAN_PROFILE": profile,
    }
