Code.require_file("support/examples.exs", __DIR__)
Code.require_file("support/nx_case.exs", __DIR__)
ExUnit.start()
