#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string>

#include "base/error.hpp"

namespace godwit::test {

// The text of the Error that `action` throws; empty if it throws none.
template <class Action>
std::string failure_of(Action action) {
    try {
        action();
    } catch (const Error& error) {
        return error.what();
    }
    return {};
}

inline testing::AssertionResult mentions(const std::string& text,
                                         std::initializer_list<std::string> phrases) {
    for (const std::string& phrase : phrases) {
        if (!text.contains(phrase)) {
            return testing::AssertionFailure() << '"' << phrase << "\" is not in \"" << text << '"';
        }
    }
    return testing::AssertionSuccess() << text;
}

}  // namespace godwit::test
