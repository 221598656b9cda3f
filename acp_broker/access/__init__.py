"""Whether what an agent asks for is allowed unasked, and the sandbox that holds its commands to that."""
