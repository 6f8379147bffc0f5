Code.require_file("support/programs.exs", __DIR__)
ExUnit.start(timeout: 300_000)
