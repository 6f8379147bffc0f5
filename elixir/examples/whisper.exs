# Serves Whisper with Bumblebee, and prints a recording's text as it is transcribed. Needs ffmpeg.
#
#     elixir examples/whisper.exs speech.wav [--device vulkan] [--model openai/whisper-tiny]
if not Code.ensure_loaded?(Bumblebee) do
  Mix.install([
    {:canter, path: Path.expand("..", __DIR__)},
    {:bumblebee, "~> 0.7.0"},
    {:nx, "~> 0.13.1", override: true}
  ])
end

{options, [recording]} =
  OptionParser.parse!(System.argv(), strict: [device: :string, model: :string])

model = options[:model] || "openai/whisper-tiny"
source = if File.dir?(model), do: {:local, model}, else: {:hf, model}

Nx.global_default_backend({Canter.Backend, device: String.to_atom(options[:device] || "cpu")})

{:ok, whisper} = Bumblebee.load_model(source)
{:ok, featurizer} = Bumblebee.load_featurizer(source)
{:ok, tokenizer} = Bumblebee.load_tokenizer(source)
{:ok, generation_config} = Bumblebee.load_generation_config(source)

serving =
  Bumblebee.Audio.speech_to_text_whisper(whisper, featurizer, tokenizer, generation_config,
    compile: [batch_size: 4],
    chunk_num_seconds: 30,
    timestamps: :segments,
    stream: true,
    defn_options: [compiler: Canter]
  )

{:ok, _} = Nx.Serving.start_link(name: Whisper, serving: serving, batch_timeout: 100)

for chunk <- Nx.Serving.batched_run(Whisper, {:file, recording}) do
  IO.puts("#{chunk.start_timestamp_seconds} s:#{chunk.text}")
end
