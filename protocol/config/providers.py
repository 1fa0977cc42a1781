"""The model providers that the built-in agent knows by name."""

from typing import Literal, NamedTuple

Api = Literal["chat", "responses", "anthropic", "gemini", "azure", "bedrock"]


class Provider(NamedTuple):
    base_url: str
    # This and `url_variables` hold names separated by spaces. The first that is set counts.
    key_variables: str = ""
    model: str = ""  # This model is used when only the provider is named.
    url_variables: str = ""
    api: Api = "chat"
    dialect: str = ""  # This is pydantic-ai's name for the provider, if it departs from the plain Chat API.
    local: bool = False  # A local provider needs no key, and costs nothing.
    # The key's variable is often set for other purposes, so it does not choose this provider by itself.
    ambient: bool = False


def _local(port: int, url_variables: str = "", model: str = "", dialect: str = "") -> Provider:
    return Provider(f"http://localhost:{port}/v1", "", model, url_variables, dialect=dialect, local=True)


_OPENAI = Provider(
    "https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-5.6-sol", "OPENAI_BASE_URL", "responses", "openai"
)

# When no model is named, the providers' keys are looked for in this order.
PROVIDERS = {
    "anthropic": Provider(
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        "claude-sonnet-5-5",
        "ANTHROPIC_BASE_URL",
        "anthropic",
    ),
    "openai": _OPENAI,
    "openai-chat": _OPENAI._replace(api="chat"),
    "openai-responses": _OPENAI,
    "gemini": Provider(
        "https://generativelanguage.googleapis.com",
        "GEMINI_API_KEY GOOGLE_API_KEY",
        "gemini-3.8-flash",
        "GOOGLE_GEMINI_BASE_URL GEMINI_BASE_URL",
        "gemini",
    ),
    "azure": Provider("", "AZURE_OPENAI_API_KEY AZURE_API_KEY", "", "AZURE_OPENAI_ENDPOINT", "azure"),
    "bedrock": Provider(
        "",
        "AWS_BEARER_TOKEN_BEDROCK",
        "global.anthropic.claude-sonnet-5-5",
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        "bedrock",
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        "anthropic/claude-sonnet-4.6",
        dialect="openrouter",
    ),
    "deepseek": Provider(
        "https://api.deepseek.com", "DEEPSEEK_API_KEY", "deepseek-v4-pro", dialect="deepseek"
    ),
    "qwen": Provider(
        "https://dashscope.aliyuncs.com/compatible-mode/v1",
        "DASHSCOPE_API_KEY",
        "qwen3.7-max",
        dialect="alibaba",
    ),
    "zai": Provider("https://api.z.ai/api/paas/v4", "ZAI_API_KEY", "glm-5.2", dialect="zai"),
    "zhipu": Provider("https://open.bigmodel.cn/api/paas/v4", "ZHIPU_API_KEY", "glm-5.2", dialect="zai"),
    "kimi": Provider(
        "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", "kimi-k2.7-code", dialect="moonshotai"
    ),
    "minimax": Provider("https://api.minimax.io/v1", "MINIMAX_API_KEY", "MiniMax-M3", "MINIMAX_BASE_URL"),
    "xai": Provider("https://api.x.ai/v1", "XAI_API_KEY", "grok-4.7"),
    "mistral": Provider("https://api.mistral.ai/v1", "MISTRAL_API_KEY", "mistral-large-latest"),
    "groq": Provider("https://api.groq.com/openai/v1", "GROQ_API_KEY", "openai/gpt-oss-120b"),
    "cerebras": Provider(
        "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", "gpt-oss-120b", dialect="cerebras"
    ),
    "together": Provider(
        "https://api.together.xyz/v1",
        "TOGETHER_API_KEY",
        "meta-llama/Llama-3.3-70B-Instruct-Turbo",
        dialect="together",
    ),
    "deepinfra": Provider(
        "https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY", "meta-llama/Llama-3.3-70B-Instruct"
    ),
    "perplexity": Provider("https://api.perplexity.ai", "PERPLEXITY_API_KEY", "sonar-pro"),
    "cohere": Provider("https://api.cohere.ai/compatibility/v1", "COHERE_API_KEY", "command-r-plus"),
    "venice": Provider("https://api.venice.ai/api/v1", "VENICE_API_KEY", "llama-3.3-70b"),
    "nvidia": Provider("https://integrate.api.nvidia.com/v1", "NVIDIA_API_KEY"),
    "opencode": Provider("https://opencode.ai/zen/go/v1", "OPENCODE_API_KEY"),
    "huggingface": Provider("https://router.huggingface.co/v1", "HF_TOKEN", ambient=True),
    "github-copilot": Provider("https://api.githubcopilot.com", "GITHUB_TOKEN", "gpt-4o", ambient=True),
    "ollama": _local(11434, "OLLAMA_HOST", dialect="ollama"),
    "lmstudio": _local(1234, "LM_STUDIO_HOST", "default"),
    "llamacpp": _local(8080, "LLAMA_CPP_HOST", "default"),
    "localai": _local(8080),
    "text-generation-webui": _local(5000, model="default"),
    "custom": Provider("", "CUSTOM_API_KEY", "", "CUSTOM_BASE_URL"),
}

ALIASES = {
    "google": "gemini",
    "amazon-bedrock": "bedrock",
    "alibaba": "qwen",
    "glm": "zai",
    "moonshot": "kimi",
    "together-ai": "together",
    "llama.cpp": "llamacpp",
    "local": "lmstudio",
    "opencode-go": "opencode",
    "custom-openai": "custom",
    "openai-compatible": "custom",
}
