"""A given policy's returns, estimated from episodes that something else played."""
