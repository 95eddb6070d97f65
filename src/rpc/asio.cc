// Asio's own functions, compiled once for all that use it.
#include <asio/impl/src.hpp>
