#pragma once

// Marks a function that the libraries export and canter.h does not declare.
#ifdef _WIN32
#define CANTER_EXPORT extern "C" __declspec(dllexport)
#else
#define CANTER_EXPORT extern "C" __attribute__((visibility("default")))
#endif
