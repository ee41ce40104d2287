"""The published architectures that `collect` draws from, and those that are held out to measure its predictions.

No family is in both lists. Nor is a held-out family among those that the random CNNs imitate, in `collect` or in
`families.py`. The held-out list was fixed before any of its models was timed.
"""

from typing import NamedTuple


class Architecture(NamedTuple):
    """One network to export.

    Attributes:
        group: The sort of network.
        form: The function in `export.py` that builds it.
        name: Its name in timm or torchvision, or its `model_type` in transformers.
        size: An image's side, or a number of tokens, frames or samples. For a single token, the cache's length.
        settings: Those that differ from the library's defaults.
    """

    group: str
    form: str
    name: str
    size: int
    settings: dict

    @property
    def label(self):
        return f"{self.name}-{self.form}{self.size}"


def _timm(group, names, size=224):
    return [Architecture(group, "timm", name, size, {}) for name in names.split()]


def _one(group, form, name, size, **settings):
    return [Architecture(group, form, name, size, settings)]


def _sizes(width, heads, layers, hidden):
    return {
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_hidden_layers": layers,
        "intermediate_size": hidden,
    }


def _decoder(name, prompt, caches, **settings):
    settings |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    prefill = _one("prefill", "prefill", name, prompt, **settings)
    return prefill + [Architecture("token", "token", name, cache, settings) for cache in caches]


# `collect` varies a length by replacing a prime factor of it, so these texts have a prime length.
_PRIME = 61

DRAWN = [
    *_timm("classic", "resnet18 resnet50 resnext26ts seresnet33ts resnetv2_50 resnetv2_50d_gn ecaresnet26t"),
    *_timm("classic", "densenet121 regnety_008 regnetx_016 cspdarknet53 cs3darknet_focus_m repvgg_a0 hgnetv2_b0"),
    *_timm("classic", "inception_v3 legacy_xception nf_regnet_b0 rdnet_tiny convnext_atto convnextv2_pico"),
    *_timm("classic", "convnext_tiny convmixer_1024_20_ks9_p14 resnetblur18"),
    *_timm("mobile", "mobilenetv1_100 mobilenetv2_100 mobilenetv3_small_100 mobilenetv3_large_100 mixnet_s mixnet_l"),
    *_timm("mobile", "mobilenetv4_conv_small mobilenetv4_hybrid_medium efficientnet_b0 tf_efficientnet_lite0"),
    *_timm("mobile", "tf_efficientnetv2_b0 tinynet_c spnasnet_100 repvit_m0_9 mambaout_femto"),
    *_one("mobile", "torchvision", "shufflenet_v2_x1_0", 224),
    *_one("mobile", "torchvision", "squeezenet1_1", 224),
    *_one("classic", "torchvision", "googlenet", 224, aux_logits=False, init_weights=False),
    *_one("classic", "torchvision", "alexnet", 224),
    *_timm("vision", "vit_tiny_patch16_224 vit_small_patch32_224 deit3_small_patch16_224 eva02_tiny_patch14_224"),
    *_timm("vision", "swin_tiny_patch4_window7_224 swinv2_cr_tiny_224 maxvit_tiny_rw_224 coatnet_nano_rw_224"),
    *_timm("vision", "gcvit_xxtiny nest_tiny mvitv2_tiny hiera_tiny_224 coat_lite_tiny focalnet_tiny_srf"),
    *_timm("vision", "fastvit_sa12 efficientvit_b1 efficientvit_m2 swiftformer_xs shvit_s1 nextvit_small"),
    *_timm("vision", "mixer_s16_224 gmlp_ti16_224 volo_d1_224 tnt_s_patch16_224 crossvit_tiny_240"),
    *_timm("vision", "botnet26t_256", 256),
    *_one("vision", "torchvision", "swin_v2_t", 224),
    *_one("dense", "detector", "fcos_resnet50_fpn", 224, num_classes=21),
    *_one("dense", "detector", "ssd300_vgg16", 300, num_classes=21),
    *_one("dense", "segmenter", "deeplabv3_resnet50", 224),
    *_one("dense", "segmenter", "deeplabv3_mobilenet_v3_large", 448),
    *_one("dense", "pixels", "UperNetForSemanticSegmentation", 224, hidden_size=128, num_labels=150),
    *_one("dense", "pixels", "DPTForSemanticSegmentation", 224, **_sizes(192, 3, 12, 768), image_size=224,
          neck_hidden_sizes=[48, 96, 192, 192], fusion_hidden_size=64, num_labels=32),
    *_one("dense", "pixels", "Swin2SRForImageSuperResolution", 56, embed_dim=60, depths=[2, 2], num_heads=[6, 6]),
    *_one("text", "text", "bert", _PRIME, **_sizes(768, 12, 3, 3072)),
    *_one("text", "text", "roberta", _PRIME, **_sizes(384, 12, 3, 1536)),
    *_one("text", "text", "distilbert", _PRIME, dim=512, n_heads=8, n_layers=3, hidden_dim=2048),
    *_one("text", "text", "electra", _PRIME, num_hidden_layers=4),
    *_one("text", "text", "roformer", _PRIME, **_sizes(384, 6, 3, 1536), embedding_size=384),
    *_one("text", "text", "squeezebert", _PRIME, num_hidden_layers=3),
    *_one("text", "text", "clip_text_model", _PRIME, num_hidden_layers=3),
    *_one("text", "text", "T5EncoderModel", _PRIME, num_layers=3, d_ff=1024, feed_forward_proj="gated-gelu"),
    *_decoder("llama", _PRIME, (40, 700), **_sizes(576, 9, 6, 1536), num_key_value_heads=3, vocab_size=32000),
    *_decoder("gpt2", _PRIME, (100,), n_layer=3, vocab_size=16000),
    *_decoder("qwen3", _PRIME, (250,), **_sizes(1024, 16, 3, 3072), num_key_value_heads=8, vocab_size=8000),
    *_decoder("gptj", _PRIME, (500,), n_embd=256, n_head=4, n_layer=4, rotary_dim=32, vocab_size=16000),
    *_decoder("bloom", _PRIME, (16,), hidden_size=384, n_head=6, n_layer=4, vocab_size=32000),
    *_decoder("phi3", _PRIME, (190,), **_sizes(768, 8, 3, 2048), vocab_size=8000),
    *_decoder("stablelm", _PRIME, (990,), **_sizes(512, 8, 4, 1408), num_key_value_heads=2, vocab_size=4000),
    *_one("speech", "waveform", "wav2vec2", 24000, num_hidden_layers=2),
    *_one("speech", "waveform", "wav2vec2-conformer", 48000, **_sizes(256, 4, 2, 1024), conv_dim=[128] * 7),
    *_one("speech", "features", "wav2vec2-bert", 151, **_sizes(384, 6, 2, 1536)),
    *_one("speech", "vocoder", "SpeechT5HifiGan", 23, upsample_initial_channel=256),
    *_one("speech", "video", "r3d_18", 56),
    *_one("speech", "video", "r2plus1d_18", 56),
]  # fmt: skip

HELD_OUT = [
    *_timm("classic", "dla34 dpn68 res2net50_26w_4s selecsls42b vovnet39a hrnet_w18_small resnest14d tresnet_m"),
    *_timm("classic", "gernet_s skresnet18"),
    *_timm("mobile", "ghostnet_100 rexnet_100 mnasnet_100 fbnetv3_b lcnet_100 hardcorenas_a mobileone_s1"),
    *_timm("mobile", "starnet_s2 fasternet_t0 inception_next_atto repghostnet_100"),
    *_timm("vision", "cait_xxs24_224 pit_ti_224 pvt_v2_b0 twins_svt_small levit_128s mobilevit_xs"),
    *_timm("vision", "efficientformer_l1 xcit_nano_12_p16_224 poolformer_s12 edgenext_xx_small tiny_vit_5m_224"),
    *_timm("vision", "davit_tiny convit_tiny visformer_tiny resmlp_12_224 efficientformerv2_s0"),
    *_one("vision", "pixels", "CvtForImageClassification", 224),
    *_one("dense", "segmenter", "fcn_resnet50", 160),
    *_one("dense", "segmenter", "lraspp_mobilenet_v3_large", 512),
    *_one("dense", "detector", "retinanet_resnet50_fpn", 256),
    *_one("dense", "pixels", "SegformerForSemanticSegmentation", 256, num_labels=150),
    *_one("dense", "pixels", "YolosForObjectDetection", 320, **_sizes(192, 3, 12, 768), num_labels=91),
    *_one("dense", "pixels", "GLPNForDepthEstimation", 256),
    *_one("dense", "pixels", "RTDetrForObjectDetection", 256),
    *_one("text", "text", "albert", 128, **_sizes(768, 12, 12, 3072)),
    *_one("text", "text", "mobilebert", 128),
    *_one("text", "text", "mpnet", 64, num_hidden_layers=6),
    *_one("text", "text", "deberta-v2", 128, **_sizes(384, 6, 12, 1536), vocab_size=32000, relative_attention=True,
          position_buckets=256, pos_att_type=["p2c", "c2p"], share_att_key=True),
    *_one("text", "text", "modernbert", 256, **_sizes(384, 6, 7, 576)),
    *_one("text", "text", "convbert", 128, **_sizes(256, 4, 12, 1024), embedding_size=128),
    *_one("text", "text", "xlnet", 64, d_model=512, n_head=8, n_layer=6, d_inner=2048),
    *_decoder("gpt_neox", 128, (128,), **_sizes(512, 8, 6, 2048), vocab_size=50304),
    *_decoder("opt", 32, (64,), num_hidden_layers=6),
    *_decoder("gemma", 64, (512,), **_sizes(640, 4, 6, 2048), num_key_value_heads=1, vocab_size=32000),
    *_decoder("olmo2", 96, (256,), **_sizes(384, 6, 8, 1024), vocab_size=16000),
    *_one("speech", "whisper", "whisper", 3000),
    *_one("speech", "encoder", "MoonshineModel", 48000),
    *_one("speech", "spectrogram", "audio-spectrogram-transformer", 256, **_sizes(192, 3, 12, 768), max_length=256),
    *_one("speech", "codec", "encodec", 24000),
    *_timm("speech", "sequencer2d_s"),
    *_one("speech", "video", "s3d", 112),
]  # fmt: skip
