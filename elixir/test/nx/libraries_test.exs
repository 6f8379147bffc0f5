defmodule Canter.LibrariesTest do
  use NxCase

  @moduletag timeout: :infinity
  @compile {:no_warn_undefined, [Axon, Axon.Loop, Axon.ModelState, Polaris.Optimizers]}
  @compile {:no_warn_undefined, [Bumblebee, Bumblebee.Audio, Bumblebee.Text]}

  @without_axon not Code.ensure_loaded?(Axon) && "needs Axon"
  @without_bumblebee not Code.ensure_loaded?(Bumblebee) && "needs Bumblebee"

  @tag skip: @without_axon
  test "a small network learns exclusive or" do
    x = Nx.tensor([[0, 0], [0, 1], [1, 0], [1, 1]], type: :f32)
    y = Nx.tensor([[0], [1], [1], [0]], type: :f32)

    model =
      Axon.input("x", shape: {nil, 2})
      |> Axon.dense(16, activation: :tanh)
      |> Axon.dense(1, activation: :sigmoid)

    state =
      model
      |> Axon.Loop.trainer(:binary_cross_entropy, Polaris.Optimizers.adam(learning_rate: 0.05),
        log: 0
      )
      |> Axon.Loop.run(Stream.cycle([{x, y}]), Axon.ModelState.empty(),
        iterations: 300,
        compiler: Canter
      )

    Nx.Testing.assert_all_close(Axon.predict(model, state, x), y, atol: 0.05)
  end

  @tag skip: @without_bumblebee || (!System.find_executable("flite") && "needs flite")
  @tag :tmp_dir
  test "Whisper transcribes, and sends no weights again", %{device: device, tmp_dir: folder} do
    sentence = "The weather is very nice today, and I would like to go for a walk."
    {_, 0} = System.cmd("flite", ["-voice", "slt", "-t", sentence, "-o", "#{folder}/speech.wav"])
    <<_header::binary-44, samples::binary>> = File.read!("#{folder}/speech.wav")
    audio = samples |> Nx.from_binary(:s16) |> Nx.divide(32768) |> Nx.backend_transfer()

    {model, tokenizer, generation} = load("openai/whisper-tiny")
    {:ok, featurizer} = Bumblebee.load_featurizer(source("openai/whisper-tiny"))
    options = [compile: [batch_size: 1], defn_options: [compiler: Canter]]

    serving =
      Bumblebee.Audio.speech_to_text_whisper(model, featurizer, tokenizer, generation, options)

    transcribe = fn -> Enum.map_join(Nx.Serving.run(serving, audio).chunks, & &1.text) end

    assert transcribe.() == " " <> sentence
    uploaded = Canter.Device.statistics(device).bytes_uploaded
    assert transcribe.() == " " <> sentence
    # The weights are 151 MB, and 30 seconds of sound are 2.
    assert Canter.Device.statistics(device).bytes_uploaded - uploaded < 5_000_000
  end

  @tag skip: @without_bumblebee
  test "GPT-2 streams its text" do
    {model, tokenizer, generation} = load("openai-community/gpt2")
    generation = Bumblebee.configure(generation, max_new_tokens: 8)
    options = [stream: true, defn_options: [compiler: Canter]]
    serving = Bumblebee.Text.generation(model, tokenizer, generation, options)
    pieces = serving |> Nx.Serving.run("one, two, three, four,") |> Enum.to_list()
    assert length(pieces) > 1
    assert Enum.join(pieces) == " five, six, seven, eight,"
  end

  defp load(name) do
    {:ok, model} = Bumblebee.load_model(source(name))
    {:ok, tokenizer} = Bumblebee.load_tokenizer(source(name))
    {:ok, generation} = Bumblebee.load_generation_config(source(name))
    {model, tokenizer, generation}
  end

  # The Python tests may have downloaded it already.
  defp source(name) do
    cache = Path.expand("~/.cache/huggingface/hub/models--#{String.replace(name, "/", "--")}")

    case Path.wildcard("#{cache}/snapshots/*/model.safetensors") do
      [weights | _] -> {:local, Path.dirname(weights)}
      [] -> {:hf, name}
    end
  end
end
