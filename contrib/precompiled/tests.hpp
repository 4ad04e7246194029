// Precompiled for the tests, which are not optimised.
#include <gtest/gtest.h>

#include <filesystem>
#include <random>

#include "contrib/precompiled/standard.hpp"
