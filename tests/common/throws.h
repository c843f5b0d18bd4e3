#pragma once

#include <gmock/gmock.h>

#include "tilewright/error.h"

/// Expects the statement to throw an error of the class, with `text` in its message.
#define EXPECT_ERROR(statement, ErrorClass, text) \
  EXPECT_THAT([&] { statement; }, ::testing::ThrowsMessage<ErrorClass>(::testing::HasSubstr(text)))
