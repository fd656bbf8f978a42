"""The built-in families, one to a line. The registry reads these lines without running them.

A family is named after its folder, or after its file where that is not `module.py`.
"""

from pl_gans.models.adain_vc.module import AdaINVCModule as AdaINVCModule
from pl_gans.models.attngan.damsm import DAMSMModule as DAMSMModule
from pl_gans.models.attngan.module import AttnGANModule as AttnGANModule
from pl_gans.models.csd.module import CSDModule as CSDModule
from pl_gans.models.cyclegan.module import CycleGANModule as CycleGANModule
from pl_gans.models.cyclegan_vc.module import CycleGANVCModule as CycleGANVCModule
from pl_gans.models.dcgan.module import DCGANModule as DCGANModule
from pl_gans.models.dmfont.module import DMFontModule as DMFontModule
from pl_gans.models.fastgan.module import FastGANModule as FastGANModule
from pl_gans.models.hifigan.module import HiFiGANModule as HiFiGANModule
from pl_gans.models.lffont.module import LFFontModule as LFFontModule
from pl_gans.models.mxfont.module import MXFontModule as MXFontModule
from pl_gans.models.pix2pix.module import Pix2PixModule as Pix2PixModule
from pl_gans.models.real_esrgan.module import RealESRGANModule as RealESRGANModule
from pl_gans.models.singan.module import SinGANModule as SinGANModule
from pl_gans.models.srgan.module import SRGANModule as SRGANModule
from pl_gans.models.stargan.module import StarGANModule as StarGANModule
from pl_gans.models.stylegan2.module import StyleGAN2Module as StyleGAN2Module
