from clogcd.utils.runtime import has_bfloat16


def test_has_bfloat16_needs_the_instructions(monkeypatch):
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    assert has_bfloat16("flags: avx2 avx512_bf16") and not has_bfloat16("flags: avx2 avx512f")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX512_CORE")
    assert not has_bfloat16("flags: avx2 avx512_bf16")
